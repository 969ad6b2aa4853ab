// BuiltInWire for the types that hold no other sendable value, such as numbers,
// strings and tensors; see wire.h.

#ifndef TINE_SERIALIZATION_INTERNAL_WIRE_LEAVES_H_
#define TINE_SERIALIZATION_INTERNAL_WIRE_LEAVES_H_

#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/core/os/fd.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/internal/wire_base.h"

namespace tine::internal {

template <typename T>
concept Number = std::is_arithmetic_v<T> && !std::same_as<T, bool> &&
                 !std::same_as<T, long double> && sizeof(T) <= 8;

template <Number T>
struct BuiltInWire<T> {
  static void Write(Encoder& encoder, T value) {
    if constexpr (std::is_floating_point_v<T>) {
      encoder.WriteReal(value);
    } else if constexpr (std::is_signed_v<T>) {
      encoder.WriteSigned(value);
    } else {
      encoder.WriteUnsigned(value);
    }
  }
  static std::optional<T> Read(Decoder& decoder) {
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(decoder.ReadReal());
    } else if constexpr (std::is_signed_v<T>) {
      return Narrow(decoder, decoder.ReadSigned());
    } else {
      return Narrow(decoder, decoder.ReadUnsigned());
    }
  }
  static void Describe(TypeSignature& signature) {
    signature.Append(std::is_floating_point_v<T> ? "f"
                     : std::is_signed_v<T>       ? "i"
                                                 : "u");
    signature.AppendNumber(sizeof(T) * 8);
  }

 private:
  template <typename Wide>
  static T Narrow(Decoder& decoder, Wide wide) {
    const auto narrow = static_cast<T>(wide);
    if (static_cast<Wide>(narrow) != wide) {
      decoder.Reject("an integer is out of range");
    }
    return narrow;
  }
};

template <typename T>
  requires std::is_enum_v<T>
struct BuiltInWire<T> {
  using Underlying = std::underlying_type_t<T>;
  static void Write(Encoder& encoder, T value) {
    Encode(encoder, static_cast<Underlying>(value));
  }
  static std::optional<T> Read(Decoder& decoder) {
    return static_cast<T>(Decode<Underlying>(decoder).value_or(0));
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Underlying>(signature, "enum<", ">");
  }
};

template <typename Rep, typename Period>
struct BuiltInWire<std::chrono::duration<Rep, Period>> {
  using T = std::chrono::duration<Rep, Period>;
  static void Write(Encoder& encoder, T value) {
    Encode(encoder, value.count());
  }
  static std::optional<T> Read(Decoder& decoder) {
    return T(Decode<Rep>(decoder).value_or(0));
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Rep>(signature, "seconds<", ",");
    signature.AppendNumber(Period::num);
    signature.Append("/");
    signature.AppendNumber(Period::den);
    signature.Append(">");
  }
};

// Matches std::filesystem::path by its members, so that users need not compile
// <filesystem>.
template <typename T>
concept Path = requires(const T& path) {
  { path.native() } -> std::same_as<const std::string&>;
  { path.lexically_normal() } -> std::same_as<T>;
};

template <Path T>
struct BuiltInWire<T> {
  static void Write(Encoder& encoder, const T& path) {
    encoder.WriteBytes(path.native().data(), path.native().size());
  }
  static std::optional<T> Read(Decoder& decoder) {
    return T(decoder.ReadBytes());
  }
  static void Describe(TypeSignature& signature) { signature.Append("path"); }
};

// The implementation for the fixed types listed below. It is compiled once, in
// wire_leaves.cc.
template <typename T>
struct CompiledWire {
  static void Write(Encoder& encoder, const T& value);
  static std::optional<T> Read(Decoder& decoder);
  static void Describe(TypeSignature& signature);
};

template <typename T, typename... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

template <
    OneOf<bool, std::string, Tensor, Fd, Device, Float16, BFloat16,
          absl::Status, absl::Duration, absl::Time, std::shared_ptr<Descriptor>>
        T>
struct BuiltInWire<T> : CompiledWire<T> {};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_WIRE_LEAVES_H_
