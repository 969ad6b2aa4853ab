// Converts between a Message and one value of a known type, for tine's own
// protocols.

#ifndef TINE_SERIALIZATION_INTERNAL_TYPED_MESSAGE_H_
#define TINE_SERIALIZATION_INTERNAL_TYPED_MESSAGE_H_

#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/internal/message.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {

template <typename T>
absl::StatusOr<Message> ToMessage(const T& value) {
  return EncodeMessage(Destination::kOneReader,
                       [&](Encoder& encoder) { Encode(encoder, value); });
}

template <typename T>
absl::StatusOr<T> FromMessage(const absl::StatusOr<Message>& message) {
  TINE_RETURN_IF_ERROR(message.status());
  std::optional<T> value;
  absl::Status status =
      DecodeMessage(*message, [&](Decoder& in) { DecodeInto(in, value); });
  return ValueOrError(std::move(status), value);
}

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_TYPED_MESSAGE_H_
