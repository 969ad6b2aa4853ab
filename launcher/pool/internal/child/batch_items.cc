#include "tine/launcher/pool/internal/child/batch_items.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/launcher/pool/internal/batched_call.h"
#include "tine/launcher/process/internal/call/call_message.h"

namespace tine::internal {

size_t BatchItemCount() { return BatchItems::Get().messages.size(); }

bool ReadBatchItem(size_t item, ValueReader read) {
  const absl::StatusOr<Message> message =
      std::exchange(BatchItems::Get().messages[item], Message());
  const absl::Status status =
      message.ok() ? DecodeMessage(*message, read) : message.status();
  SetBatchStatus(item, status);
  return status.ok();
}

void SetBatchResult(size_t item, ValueWriter write) {
  BatchItems::Get().messages.at(item) = EncodeResult(write);
}

void SetBatchStatus(size_t item, const absl::Status& status) {
  if (!status.ok()) BatchItems::Get().messages.at(item) = status;
}

absl::Status WrongResultCount(size_t items, size_t results) {
  return absl::InvalidArgumentError(
      absl::StrCat("The batched function gave ", results, " results for ",
                   items, " items. It must give one for each, in order"));
}

absl::Status BatchItems::SendResults(ParentLink& parent,
                                     uint64_t sequence) const {
  std::vector<Packet> packets;
  for (size_t item = 0; item < messages.size(); ++item) {
    const absl::StatusOr<Message>& result = messages[item];
    const absl::Status error = result.ok()
                                   ? AddFrame(packets, FrameType::kItemResult,
                                              item, *result, parent.socket())
                                   : result.status();
    if (!error.ok()) {
      TINE_RETURN_IF_ERROR(AddFrame(packets, FrameType::kItemError, item,
                                    ErrorToMessage(WithoutFailure(error))));
    }
    // Nothing can join a packet that has descriptors, and many would run out.
    if (!packets.back().descriptors.empty()) {
      for (const Packet& packet : std::exchange(packets, {})) {
        TINE_RETURN_IF_ERROR(parent.Send(packet));
      }
    }
  }
  TINE_RETURN_IF_ERROR(AddFrame(packets, FrameType::kTaskResult, sequence, {}));
  for (const Packet& packet : packets) {
    TINE_RETURN_IF_ERROR(parent.Send(packet));
  }
  return absl::OkStatus();
}

}  // namespace tine::internal
