// Tensor::Cast.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/tensor.h"

namespace tine {
namespace {

// A bool element. It is read as a byte, since a file or another process may
// have stored any value there, which would be undefined for a C++ bool.
struct Flag {
  uint8_t bits;
};

struct Float8E4M3 {
  uint8_t bits;
  float ToFloat() const {
    const int exponent = bits >> 3 & 0xf;
    const int fraction = bits & 0x7;
    if (exponent == 0xf && fraction == 0x7) return NAN;
    const float magnitude =
        exponent == 0
            ? std::ldexp(static_cast<float>(fraction), -9)
            : std::ldexp(static_cast<float>(8 + fraction), exponent - 10);
    return (bits & 0x80) != 0 ? -magnitude : magnitude;
  }
};

struct Float8E5M2 {
  uint8_t bits;
  float ToFloat() const {
    return Float16{static_cast<uint16_t>(bits << 8)}.ToFloat();
  }
};

// The "fnuz" types have no infinity, and their negative zero is the one NaN.
template <int kFractionBits, int kBias>
struct Float8Fnuz {
  uint8_t bits;
  float ToFloat() const {
    if (bits == 0x80) return NAN;
    const int exponent = (bits & 0x7f) >> kFractionBits;
    const int fraction = bits & ((1 << kFractionBits) - 1);
    const int leading_bit = exponent == 0 ? 0 : 1 << kFractionBits;
    const float magnitude =
        std::ldexp(static_cast<float>(leading_bit + fraction),
                   std::max(exponent, 1) - kBias - kFractionBits);
    return (bits & 0x80) != 0 ? -magnitude : magnitude;
  }
};

// A power of two, with no sign and no zero.
struct Float8E8M0 {
  uint8_t bits;
  float ToFloat() const {
    return bits == 0xff ? NAN : std::ldexp(1.0F, bits - 127);
  }
};

template <typename T>
concept Float8 = sizeof(T) == 1 && requires(T value) { value.ToFloat(); };

// Calls `visit` with a null pointer to the element type.
template <typename Visitor>
void WithElementType(DType dtype, Visitor visit) {
  const auto as = [&]<typename T>(std::type_identity<T>) {
    visit(static_cast<T*>(nullptr));
  };
  switch (dtype) {
      // clang-format off
    case DType::kFloat32: return as(std::type_identity<float>());
    case DType::kFloat64: return as(std::type_identity<double>());
    case DType::kFloat16: return as(std::type_identity<Float16>());
    case DType::kBFloat16: return as(std::type_identity<BFloat16>());
    case DType::kInt8: return as(std::type_identity<int8_t>());
    case DType::kInt16: return as(std::type_identity<int16_t>());
    case DType::kInt32: return as(std::type_identity<int32_t>());
    case DType::kInt64: return as(std::type_identity<int64_t>());
    case DType::kUInt8: return as(std::type_identity<uint8_t>());
    case DType::kUInt16: return as(std::type_identity<uint16_t>());
    case DType::kUInt32: return as(std::type_identity<uint32_t>());
    case DType::kUInt64: return as(std::type_identity<uint64_t>());
    case DType::kBool: return as(std::type_identity<Flag>());
    case DType::kFloat8E4M3: return as(std::type_identity<Float8E4M3>());
    case DType::kFloat8E5M2: return as(std::type_identity<Float8E5M2>());
    case DType::kFloat8E4M3Fnuz: return as(std::type_identity<Float8Fnuz<3, 8>>());
    case DType::kFloat8E5M2Fnuz: return as(std::type_identity<Float8Fnuz<2, 16>>());
    case DType::kFloat8E8M0: return as(std::type_identity<Float8E8M0>());
      // clang-format on
  }
}

template <typename From>
auto Widen(From value) {
  if constexpr (std::is_arithmetic_v<From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Flag>) {
    return static_cast<uint8_t>(value.bits != 0);
  } else {
    return value.ToFloat();
  }
}

// Of the two floats around `value`, the one whose last bit is set. Rounding
// that to 16 bits cannot meet a tie that `value` itself was not on.
template <typename From>
float RoundToOdd(From value) {
  const auto nearest = static_cast<float>(value);
  if constexpr (std::numeric_limits<From>::digits > 24) {
    const auto exact = static_cast<long double>(value);
    if (exact != nearest && std::bit_cast<uint32_t>(nearest) % 2 == 0) {
      return std::nexttoward(nearest, exact);
    }
  }
  return nearest;
}

template <typename To, typename From>
To Narrow(From value) {
  if constexpr (std::is_same_v<To, Flag>) {
    return Flag{static_cast<uint8_t>(value != 0)};
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To::FromFloat(RoundToOdd(value));
  } else if constexpr (std::is_integral_v<To> &&
                       std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Cast(DType wanted) const {
  if (wanted == dtype()) return *this;
  bool to_float8 = false;
  WithElementType(wanted, [&]<typename To>(To*) { to_float8 = Float8<To>; });
  if (to_float8) {
    return absl::UnimplementedError(
        absl::StrCat("Cannot cast to ", DTypeName(wanted),
                     ", which needs a scale. Quantize it yourself"));
  }
  if (!device().is_cpu()) {
    TINE_ASSIGN_OR_RETURN(Tensor host, To(Device::Cpu()));
    TINE_ASSIGN_OR_RETURN(host, host.Cast(wanted));
    return host.To(device());
  }
  TINE_ASSIGN_OR_RETURN(const Tensor source, Contiguous());
  TINE_RETURN_IF_ERROR(source.CheckValues(dtype(), /*to_write=*/false));
  TINE_ASSIGN_OR_RETURN(Tensor result, Empty(shape(), {.dtype = wanted}));
  WithElementType(dtype(), [&]<typename From>(From*) {
    WithElementType(wanted, [&]<typename To>(To*) {
      if constexpr (!Float8<To>) {
        const auto* from = static_cast<const From*>(source.raw_data());
        std::transform(from, from + size(), static_cast<To*>(result.raw_data()),
                       [](From value) { return Narrow<To>(Widen(value)); });
      }
    });
  });
  return result;
}

}  // namespace tine
