// Queuing the SRU's work on the current stream of a GPU. The kernels and cuBLAS
// are loaded on first use. Thread-safe, and needs no CUDA header.

#ifndef TINE_KERNELS_INTERNAL_GPU_CALLS_H_
#define TINE_KERNELS_INTERNAL_GPU_CALLS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// Queues the kernel `name` of sru_kernels.cu on at least `threads` (not 0) GPU
// threads. `argument` points to the one struct that the kernel takes.
absl::Status LaunchSruKernel(int device, const std::string& name,
                             int64_t threads, const void* argument);

// Queues product = left × right, or left × rightᵀ. The tensors must be
// contiguous, not empty, and of one dtype and GPU. `left` and `product` are
// taken as matrices whose rows are their last dimension.
absl::Status GemmOnGpu(const Tensor& left, const Tensor& right,
                       bool transpose_right, const Tensor& product);

}  // namespace tine::internal

#endif  // TINE_KERNELS_INTERNAL_GPU_CALLS_H_
