// Encode, Decode and Describe, the three operations on a sendable type. Each
// forwards to Wire<T>, which wire.h defines.

#ifndef TINE_SERIALIZATION_INTERNAL_WIRE_BASE_H_
#define TINE_SERIALIZATION_INTERNAL_WIRE_BASE_H_

#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// Has the static functions Write, Read and Describe for T.
template <typename T>
struct Wire;

// Like Wire, but defined only for the types that tine supports by itself.
template <typename T>
struct BuiltInWire;

template <typename T>
void Encode(Encoder& encoder, const T& value) {
  if (encoder.ok()) Wire<T>::Write(encoder, value);
}

// Reads one value. The result is empty only if the decoder has failed, but a
// failed decoder may also give a value, which is then meaningless.
template <typename T>
std::optional<std::remove_cv_t<T>> Decode(Decoder& decoder) {
  if (!decoder.ok()) return std::nullopt;
  return Wire<std::remove_cv_t<T>>::Read(decoder);
}

// Reads one value into `value`, unless the decoder fails. T need not be
// assignable.
template <typename T>
void DecodeInto(Decoder& decoder, std::optional<T>& value) {
  if (auto decoded = Decode<T>(decoder); decoded && decoder.ok()) {
    value.emplace(*std::move(decoded));
  }
}

// The value that DecodeInto set, or `status` if the decoding failed.
template <typename T>
absl::StatusOr<T> ValueOrError(absl::Status status, std::optional<T>& value) {
  if (status.ok() && value) {
    return absl::StatusOr<T>(std::in_place, *std::move(value));
  }
  return status;
}

// Appends the signatures of Ts, with commas between them.
template <typename... Ts>
void Describe([[maybe_unused]] TypeSignature& signature, const char* open = "",
              const char* close = "") {
  signature.Append(open);
  [[maybe_unused]] int index = 0;
  ((signature.Append(index++ == 0 ? "" : ","),
    Wire<std::remove_cv_t<Ts>>::Describe(signature)),
   ...);
  signature.Append(close);
}

// Writes `fields` as one list.
template <typename... Ts>
void EncodeRecord(Encoder& encoder, const Ts&... fields) {
  encoder.BeginList(sizeof...(Ts));
  (Encode(encoder, fields), ...);
  encoder.EndList();
}

// Reads what EncodeRecord wrote, after the caller's BeginList: one value for
// each type in Unread. It then ends the list, and constructs a Result from all
// the fields.
template <typename Result, typename... Unread>
struct RecordReader {
  template <typename... Fields>
  static std::optional<Result> Read(Decoder& decoder, Fields&... fields) {
    decoder.EndList();
    if (!decoder.ok()) return std::nullopt;
    return std::optional<Result>(std::in_place, std::move(fields)...);
  }
};

template <typename Result, typename Next, typename... Unread>
struct RecordReader<Result, Next, Unread...> {
  template <typename... Fields>
  static std::optional<Result> Read(Decoder& decoder, Fields&... fields) {
    auto next = Decode<Next>(decoder);
    if (!next) return std::nullopt;
    return RecordReader<Result, Unread...>::Read(decoder, fields..., *next);
  }
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_WIRE_BASE_H_
