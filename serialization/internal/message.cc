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
#include "tine/serialization/internal/body_reader.h"
#include "tine/serialization/internal/flat_coder.h"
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

// A body from this size on is put in shared memory as it is encoded. The
// transport would otherwise copy it, on both sides, under the reactor's lock.
constexpr size_t kSmallestAttachedBody = 1 << 20;

size_t SizeOf(capnp::MessageBuilder& builder) {
  return capnp::computeSerializedSizeInWords(builder) * sizeof(capnp::word);
}

void WriteTo(void* bytes, capnp::MessageBuilder& builder) {
  kj::ArrayOutputStream stream(
      kj::arrayPtr(static_cast<kj::byte*>(bytes), SizeOf(builder)));
  capnp::writeMessage(stream, builder);
}

std::string ToBytes(capnp::MessageBuilder& builder) {
  std::string bytes(SizeOf(builder), '\0');
  WriteTo(bytes.data(), builder);
  return bytes;
}

}  // namespace

absl::StatusOr<Message> EncodeWithCapnp(Destination destination,
                                        ValueWriter write) {
  // Many messages fit in this buffer, so that only their body is allocated.
  alignas(capnp::word) std::byte scratch[512] = {};
  Builder builder(kj::arrayPtr(reinterpret_cast<capnp::word*>(scratch),
                               sizeof scratch / (sizeof(capnp::word))));
  Message message;
  MessageEncoder encoder(destination, builder.initRoot<schema::Value>(),
                         message);
  TINE_RETURN_IF_ERROR(encoder.Run(write));
  const size_t size = SizeOf(builder);
  if (size < kSmallestAttachedBody ||
      destination == Destination::kThisProcess) {
    message.body = ToBytes(builder);
    return message;
  }
  const auto fill = [&](std::byte* bytes) {
    WriteTo(bytes, builder);
    return absl::OkStatus();
  };
  TINE_ASSIGN_OR_RETURN(Attachment body, encoder.MakeAttachment(size, fill));
  message.attachments.push_back(std::move(body));
  message.body = kBodyIsAttached;
  return message;
}

absl::StatusOr<Message> EncodeMessage(Destination destination,
                                      ValueWriter write) try {
  FlatBuffer buffer;
  const std::string_view flat = EncodeFlat(write, buffer);
  if (flat.empty()) return EncodeWithCapnp(destination, write);
  return Message{.body = std::string(flat)};
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status DecodeMessage(const Message& message, ValueReader read) try {
  return BodyReader(message).Run(read);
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
  return ToBytes(builder);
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
