#include "tine/core/tensor/dtype.h"

#include <bit>
#include <cmath>
#include <iterator>

namespace tine {
namespace {

struct Description {
  std::string_view name;
  size_t size;
};

Description Describe(DType dtype) {
  static constexpr Description kInOrder[] = {{"float32", 4},
                                             {"float64", 8},
                                             {"float16", 2},
                                             {"bfloat16", 2},
                                             {"int8", 1},
                                             {"int16", 2},
                                             {"int32", 4},
                                             {"int64", 8},
                                             {"uint8", 1},
                                             {"uint16", 2},
                                             {"uint32", 4},
                                             {"uint64", 8},
                                             {"bool", 1},
                                             {"float8_e4m3fn", 1},
                                             {"float8_e5m2", 1},
                                             {"float8_e4m3fnuz", 1},
                                             {"float8_e5m2fnuz", 1},
                                             {"float8_e8m0fnu", 1}};
  const auto index = static_cast<size_t>(dtype);
  return index < std::size(kInOrder) ? kInOrder[index]
                                     : Description{"unknown", 0};
}

// Drops the low `count` bits, rounding to nearest and ties to even.
uint32_t ShiftRounding(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

}  // namespace

size_t DTypeSize(DType dtype) { return Describe(dtype).size; }
std::string_view DTypeName(DType dtype) { return Describe(dtype).name; }

Float16 Float16::FromFloat(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  uint32_t rest;
  if (std::isnan(value)) {
    rest = 0x7e00;
  } else if (magnitude >= 65520.0F) {
    rest = 0x7c00;
  } else if (magnitude < 0x1p-14F) {
    rest = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    constexpr uint32_t kBiasDifference = (127 - 15) << 23;
    rest =
        ShiftRounding(std::bit_cast<uint32_t>(magnitude) - kBiasDifference, 13);
  }
  return {static_cast<uint16_t>(sign | rest)};
}

float Float16::ToFloat() const {
  const uint32_t exponent = bits >> 10 & 0x1f;
  const uint32_t fraction = bits & 0x3ff;
  const uint32_t widened = exponent == 0x1f ? 0xff : exponent + (127 - 15);
  const float magnitude =
      exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                    : std::bit_cast<float>(widened << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

BFloat16 BFloat16::FromFloat(float value) {
  if (std::isnan(value)) return {0x7fc0};
  return {
      static_cast<uint16_t>(ShiftRounding(std::bit_cast<uint32_t>(value), 16))};
}

float BFloat16::ToFloat() const {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

}  // namespace tine
