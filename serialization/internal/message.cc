#include "tine/serialization/internal/message.h"

#include <capnp/message.h>
#include <capnp/serialize.h>
#include <kj/io.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/codec.h"
#include "tine/serialization/internal/message_decoder.h"
#include "tine/serialization/internal/message_encoder.h"

namespace tine::internal {
namespace {

// Grows as capnp::MallocMessageBuilder does. That one reports a failed
// allocation as a kj::Exception, and after one its destructor can crash.
class Builder final : public capnp::MessageBuilder {
 public:
  // `scratch`, if any, is all zeros.
  explicit Builder(kj::ArrayPtr<capnp::word> scratch = nullptr)
      : scratch_(scratch) {}

  kj::ArrayPtr<capnp::word> allocateSegment(capnp::uint least) override {
    constexpr size_t kLargestSegment = (1 << 29) - 1;
    if (total_ == 0 && least <= scratch_.size()) {
      total_ = scratch_.size();
      return scratch_;
    }
    const size_t words = std::max<size_t>(
        least, total_ == 0 ? capnp::SUGGESTED_FIRST_SEGMENT_WORDS
                           : std::min(total_, kLargestSegment));
    Segment segment(std::calloc(words, sizeof(capnp::word)), &std::free);
    if (segment == nullptr) throw std::bad_alloc();
    segments_.push_back(std::move(segment));
    total_ += words;
    return {static_cast<capnp::word*>(segments_.back().get()), words};
  }

 private:
  using Segment = std::unique_ptr<void, void (*)(void*)>;

  kj::ArrayPtr<capnp::word> scratch_;
  std::vector<Segment> segments_;
  size_t total_ = 0;
};

std::string Flatten(capnp::MessageBuilder& builder) {
  std::string bytes(
      capnp::computeSerializedSizeInWords(builder) * sizeof(capnp::word), '\0');
  kj::ArrayOutputStream stream(
      kj::arrayPtr(bytes.data(), bytes.size()).asBytes());
  capnp::writeMessage(stream, builder);
  return bytes;
}

}  // namespace

absl::StatusOr<Message> EncodeMessage(Destination destination,
                                      ValueWriter write) try {
  // Most tasks' messages fit in this buffer, so that only their body is
  // allocated.
  alignas(capnp::word) std::byte scratch[512] = {};
  Builder builder(kj::arrayPtr(reinterpret_cast<capnp::word*>(scratch),
                               sizeof scratch / (sizeof(capnp::word))));
  Message message;
  TINE_RETURN_IF_ERROR(
      MessageEncoder(destination, builder.initRoot<schema::Value>(), message)
          .Run(write));
  message.body = Flatten(builder);
  return message;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status DecodeMessage(const Message& message, ValueReader read) try {
  return MessageDecoder(message).Run(read);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<std::string> EncodeEnvelope(std::string_view type,
                                           ValueWriter write) {
  Builder builder;
  schema::Envelope::Builder envelope = builder.initRoot<schema::Envelope>();
  envelope.setMagic(kEnvelopeMagic);
  envelope.setVersion(kEnvelopeVersion);
  envelope.setType(std::string(type).c_str());
  Message unused;
  TINE_RETURN_IF_ERROR(
      MessageEncoder(Destination::kStored, envelope.initValue(), unused)
          .Run(write));
  return Flatten(builder);
}

absl::Status DecodeEnvelope(std::string_view bytes, std::string_view type,
                            ValueReader read) {
  // Padding and pointers add to what the encoder counts, but never double it.
  if (bytes.size() > 2 * kMaxMessageBytes) {
    return absl::ResourceExhaustedError(
        "The bytes are past the limit of 2 GiB for a serialized value");
  }
  if (reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(capnp::word) != 0) {
    const std::string aligned(bytes);
    return MessageDecoder(aligned, type).Run(read);
  }
  return MessageDecoder(bytes, type).Run(read);
}

}  // namespace tine::internal
