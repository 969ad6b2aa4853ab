// The SRU's element-wise work on one row, in the widest vectors that this CPU
// has. All of it is thread-safe.

#ifndef TINE_KERNELS_INTERNAL_SRU_ROWS_H_
#define TINE_KERNELS_INTERNAL_SRU_ROWS_H_

#include <cstdint>

namespace tine::internal {

// The parameters of consecutive hidden units of one direction. Each pointer is
// to the first unit's value.
struct SruUnits {
  int64_t count = 0;
  const float* forget_weight = nullptr;
  const float* reset_weight = nullptr;
  const float* forget_bias = nullptr;
  const float* reset_bias = nullptr;
  // Values for each unit in `products`: candidate, forget, reset and, if 4, the
  // skip term.
  int64_t products_per_unit = 3;
  float scale_x = 1;
  bool use_tanh = false;
};

// Advances `state` by one step and writes `output`. The skip term is `residual`
// times scale_x, unless `residual` is null. `products` must lie in scratch
// memory (scratch.h), since vector loads may read past its end.
void StepSruUnits(const SruUnits& units, const float* products,
                  const float* residual, float* state, float* output);

// PyTorch's LayerNorm with its default epsilon. `output` may be `input`.
void NormalizeRow(int64_t size, const float* input, const float* weight,
                  const float* bias, float* output);

}  // namespace tine::internal

#endif  // TINE_KERNELS_INTERNAL_SRU_ROWS_H_
