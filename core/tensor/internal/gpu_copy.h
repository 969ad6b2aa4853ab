// Copying between tensors of which at least one is on a GPU.

#ifndef TINE_CORE_TENSOR_INTERNAL_GPU_COPY_H_
#define TINE_CORE_TENSOR_INTERNAL_GPU_COPY_H_

#include "absl/status/status.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// The address of a GPU tensor's first element.
GpuPointer FirstOf(const Tensor& tensor);

// Copies the elements of `from` into `to`. The tensors must have the same shape
// and dtype, and must not overlap.
absl::Status CopyWithGpu(const Tensor& to, const Tensor& from);

}  // namespace tine::internal

#endif  // TINE_CORE_TENSOR_INTERNAL_GPU_COPY_H_
