// The element types of tensors.

#ifndef TINE_CORE_TENSOR_DTYPE_H_
#define TINE_CORE_TENSOR_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tine {

// The numbers are stored by Serialize, and never change.
enum class DType : uint8_t {
  kFloat32 = 0,
  kFloat64 = 1,
  kFloat16 = 2,
  kBFloat16 = 3,
  kInt8 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kUInt8 = 8,
  kUInt16 = 9,
  kUInt32 = 10,
  kUInt64 = 11,
  kBool = 12,
  // PyTorch's float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz and
  // float8_e8m0fnu. They have no C++ type; Cast() widens them.
  kFloat8E4M3 = 13,
  kFloat8E5M2 = 14,
  kFloat8E4M3Fnuz = 15,
  kFloat8E5M2Fnuz = 16,
  kFloat8E8M0 = 17,
};

// Bytes in one element; 0 if `dtype` is none of the above.
size_t DTypeSize(DType dtype);
// "float32", "uint8" and so on.
std::string_view DTypeName(DType dtype);

// The 16-bit floats. Converting from float rounds to nearest, ties to even.
struct Float16 {
  static Float16 FromFloat(float value);
  float ToFloat() const;
  uint16_t bits = 0;
};

struct BFloat16 {
  static BFloat16 FromFloat(float value);
  float ToFloat() const;
  uint16_t bits = 0;
};

// The DType of a C++ element type.
template <typename T>
constexpr DType DTypeOf() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<U, bool>) {
    return DType::kBool;
  } else {
    static_assert(std::is_integral_v<U> && sizeof(U) <= 8,
                  "A tensor's elements are float, double, tine::Float16, "
                  "tine::BFloat16, bool or an integer type");
    constexpr DType kNarrowest =
        std::is_signed_v<U> ? DType::kInt8 : DType::kUInt8;
    constexpr int kDoublings = sizeof(U) == 8 ? 3 : sizeof(U) / 2;
    return static_cast<DType>(static_cast<int>(kNarrowest) + kDoublings);
  }
}

}  // namespace tine

#endif  // TINE_CORE_TENSOR_DTYPE_H_
