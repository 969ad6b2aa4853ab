#include "tine/kernels/internal/sru_rows.h"

#include <cmath>
#include <cstddef>

// Highway compiles this file once for each instruction set. The sets that are
// disabled here would be no faster on floats.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_AVX10_2)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/internal/sru_rows.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tine::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

#undef TINE_SRU_INLINE
#define TINE_SRU_INLINE HWY_INLINE
#include "kernels/internal/sru_cell.inc"

struct VectorMath {
  static HWY_INLINE Vector Add(Vector a, Vector b) { return hn::Add(a, b); }
  static HWY_INLINE Vector Sub(Vector a, Vector b) { return hn::Sub(a, b); }
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector c) {
    return hn::MulAdd(a, b, c);
  }
  static HWY_INLINE Vector Sigmoid(Vector x) {
    const Tag tag;
    const Vector one = hn::Set(tag, 1);
    // Exp is right only where its result is finite, and turns NaN into 0.
    const Vector power = hn::Min(hn::Neg(x), hn::Set(tag, 60));
    const Vector result = hn::Div(one, hn::Add(one, hn::Exp(tag, power)));
    return hn::IfThenElse(hn::IsNaN(x), x, result);
  }
  static HWY_INLINE Vector Tanh(Vector x) {
    const Tag tag;
    return hn::MulSub(hn::Set(tag, 2), Sigmoid(hn::Add(x, x)), hn::Set(tag, 1));
  }
};

// Loads and stores `count` floats, which fill a vector if kWhole. Other lanes
// read as 0.
template <bool kWhole>
struct Lanes {
  HWY_INLINE Vector Load(const float* from) const {
    return kWhole ? hn::LoadU(Tag(), from + start)
                  : hn::LoadN(Tag(), from + start, count);
  }
  HWY_INLINE void Store(Vector value, float* to) const {
    if constexpr (kWhole) {
      hn::StoreU(value, Tag(), to + start);
    } else {
      hn::StoreN(value, Tag(), to + start, count);
    }
  }

  size_t start;
  size_t count;
};

template <typename Body>
HWY_INLINE void ForEachVector(size_t size, const Body& body) {
  const size_t lanes = hn::Lanes(Tag());
  size_t start = 0;
  for (; start + lanes <= size; start += lanes) body(Lanes<true>{start, lanes});
  if (start < size) body(Lanes<false>{start, size - start});
}

void Step(const SruUnits& given, const float* products, const float* residual,
          float* state, float* output) {
  const SruUnits units = given;  // A copy, which stores cannot alias.
  ForEachVector(units.count, [&](auto lanes) HWY_ATTR {
    const Tag tag;
    Vector candidate;
    Vector forget;
    Vector reset;
    Vector skip = hn::Zero(tag);
    if (units.products_per_unit == 4) {
      hn::LoadInterleaved4(tag, products + 4 * lanes.start, candidate, forget,
                           reset, skip);
    } else {
      hn::LoadInterleaved3(tag, products + 3 * lanes.start, candidate, forget,
                           reset);
    }
    if (residual != nullptr) {
      skip = hn::Mul(lanes.Load(residual), hn::Set(tag, units.scale_x));
    }
    const Vector before = lanes.Load(state);
    forget =
        SruGate<VectorMath>(forget, before, lanes.Load(units.forget_weight),
                            lanes.Load(units.forget_bias));
    reset = SruGate<VectorMath>(reset, before, lanes.Load(units.reset_weight),
                                lanes.Load(units.reset_bias));
    const Vector after = SruNextState<VectorMath>(before, candidate, forget);
    lanes.Store(after, state);
    lanes.Store(SruOutput<VectorMath>(after, skip, reset, units.use_tanh),
                output);
  });
}

void Normalize(int64_t size, const float* input, const float* weight,
               const float* bias, float* output) {
  constexpr float kEpsilon = 1e-5F;
  const Tag tag;
  const auto count = static_cast<float>(size);
  Vector sum = hn::Zero(tag);
  ForEachVector(size, [&](auto lanes)
                          HWY_ATTR { sum = hn::Add(sum, lanes.Load(input)); });
  const Vector mean = hn::Set(tag, hn::ReduceSum(tag, sum) / count);
  Vector squares = hn::Zero(tag);
  ForEachVector(size, [&](auto lanes) HWY_ATTR {
    const Vector centered = hn::IfThenElseZero(
        hn::FirstN(tag, lanes.count), hn::Sub(lanes.Load(input), mean));
    squares = hn::MulAdd(centered, centered, squares);
  });
  const Vector scale = hn::Set(
      tag, 1 / std::sqrt(hn::ReduceSum(tag, squares) / count + kEpsilon));
  ForEachVector(size, [&](auto lanes) HWY_ATTR {
    const Vector scaled = hn::Mul(hn::Sub(lanes.Load(input), mean), scale);
    lanes.Store(hn::MulAdd(scaled, lanes.Load(weight), lanes.Load(bias)),
                output);
  });
}

}  // namespace
}  // namespace tine::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tine::internal {

HWY_EXPORT(Step);
HWY_EXPORT(Normalize);

void StepSruUnits(const SruUnits& units, const float* products,
                  const float* residual, float* state, float* output) {
  HWY_DYNAMIC_DISPATCH(Step)(units, products, residual, state, output);
}

void NormalizeRow(int64_t size, const float* input, const float* weight,
                  const float* bias, float* output) {
  HWY_DYNAMIC_DISPATCH(Normalize)(size, input, weight, bias, output);
}

}  // namespace tine::internal
#endif  // HWY_ONCE
