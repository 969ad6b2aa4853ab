// Copies elements in host memory between two layouts with any strides.

#ifndef TINE_CORE_TENSOR_INTERNAL_STRIDED_COPY_H_
#define TINE_CORE_TENSOR_INTERNAL_STRIDED_COPY_H_

#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// The fewest nested loops that make the copy, outermost first. There are none
// if `shape` has no elements.
absl::InlinedVector<CopyLoop, 6> PlanCopy(Dims to_strides, Dims from_strides,
                                          Dims shape, size_t element_size);

// Copies the elements of `shape`. Strides are in elements. `to` and `from` must
// not overlap, and need not be aligned.
void CopyStrided(std::byte* to, Dims to_strides, const std::byte* from,
                 Dims from_strides, Dims shape, size_t element_size);

// Writes a CPU tensor's nbytes() to `to`, in row-major order.
void CopyToDense(std::byte* to, const Tensor& from);

}  // namespace tine::internal

#endif  // TINE_CORE_TENSOR_INTERNAL_STRIDED_COPY_H_
