#include "tine/launcher/loader/internal/packed_value.h"

#include <iterator>
#include <string>
#include <utility>

#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

absl::StatusOr<PackedValue> PackedValue::Pack(ValueWriter write) {
  // For this destination, the only attachments are descriptors.
  TINE_ASSIGN_OR_RETURN(Message message,
                        EncodeMessage(Destination::kThisProcess, write));
  const auto bytes = std::make_shared<std::string>(std::move(message.body));
  TINE_ASSIGN_OR_RETURN(Tensor body,
                        Tensor::Wrap(bytes->data(), {std::ssize(*bytes)},
                                     {.dtype = DType::kUInt8, .owner = bytes}));
  PackedValue packed{std::move(body), std::move(message.local_tensors)};
  for (const Attachment& attachment : message.attachments) {
    packed.descriptors.push_back(attachment.handle.value().descriptors.at(0));
  }
  return packed;
}

absl::Status PackedValue::Unpack(ValueReader read) && {
  Message message{.body = std::string(static_cast<const char*>(body.raw_data()),
                                      body.nbytes()),
                  .local_tensors = std::move(tensors)};
  body = Tensor();
  for (DescriptorPtr& descriptor : descriptors) {
    message.attachments.push_back(
        {.handle = Handle{.kind = HandleKind::kDescriptor,
                          .descriptors = {std::move(descriptor)}}});
  }
  return DecodeMessage(message, read);
}

}  // namespace tine::internal
