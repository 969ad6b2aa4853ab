// A Message is an encoded value with all the memory and descriptors that it
// refers to. It owns those, so the original value, and even its process, may be
// gone by the time that it is read.

#ifndef TINE_SERIALIZATION_INTERNAL_MESSAGE_H_
#define TINE_SERIALIZATION_INTERNAL_MESSAGE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// Memory or a descriptor that a message's body refers to by index. In an
// outgoing message it has a handle, or else a storage that is copied as it is
// sent. In an incoming one it has a storage, or else a handle that is opened as
// it is read.
struct Attachment {
  std::optional<Handle> handle = std::nullopt;
  StoragePtr storage = nullptr;
};

struct Message {
  // A flat value (flat_coder.h), a serialized Value of value.capnp, or a mark
  // that a long one of those is attached (body_reader.h).
  std::string body = {};
  std::vector<Attachment> attachments = {};
  // Tensors that are passed as they are, for Destination::kForkedChild and
  // kThisProcess.
  std::vector<Tensor> local_tensors = {};
};

// Who will read a message. It decides where the elements of large private
// tensors go; small ones are copied into the body.
enum class Destination : uint8_t {
  // One reader. The elements go in a recycled buffer.
  kOneReader,
  // Several readers one after another, such as the attempts at a task. The
  // elements go in a recycled buffer, which each reader maps copy-on-write.
  kReadersInTurn,
  // Several readers at once. The elements go in sealed memory, which each
  // reader maps copy-on-write.
  kManyReaders,
  // A child that is about to be forked. Tensors that the fork copies stay where
  // they are.
  kForkedChild,
  // This process. Every tensor stays where it is, whether private or shared.
  kThisProcess,
  // A file or a string. Every tensor, private or shared, is copied into the
  // body.
  kStored,
};

// Encodes or decodes a message's one value through the callback. An exception
// from a user's hook, or a failed allocation, becomes the returned status.
absl::StatusOr<Message> EncodeMessage(Destination destination,
                                      ValueWriter write);
absl::Status DecodeMessage(const Message& message, ValueReader read);

// EncodeMessage for a value that is known not to be flat. It may throw
// std::bad_alloc.
absl::StatusOr<Message> EncodeWithCapnp(Destination destination,
                                        ValueWriter write);

// Like EncodeMessage and DecodeMessage, for the stored form that Serialize
// writes: an Envelope of value.capnp, which also holds the `type` signature.
absl::StatusOr<std::string> EncodeEnvelope(std::string_view type,
                                           ValueWriter write);
absl::Status DecodeEnvelope(std::string_view bytes, std::string_view type,
                            ValueReader read);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_MESSAGE_H_
