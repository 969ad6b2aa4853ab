// Queues the SRU's layers on the current stream of a GPU. The caller has
// checked the arguments.

#ifndef TINE_KERNELS_INTERNAL_SRU_GPU_H_
#define TINE_KERNELS_INTERNAL_SRU_GPU_H_

#include <optional>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/kernels/internal/sru_gpu_threads.h"
#include "tine/kernels/sru_model.h"

namespace tine::internal {

// One batch's tensors. All are contiguous, not empty, and on the model's GPU.
struct SruGpuBatch {
  // [length, batch, input_size], of the model's dtype.
  Tensor input;
  // int64 [batch].
  std::optional<Tensor> lengths;
  // [layers, batch, output_size]; goes from the initial to the final state.
  Tensor state;
};

// Queues every layer, and returns the tensor for the top layer's outputs.
absl::StatusOr<Tensor> RunSruOnGpu(const SruModel& model,
                                   const SruGpuBatch& batch);

// Queues only the recurrence of one layer. Here `batch` has that layer's input
// and state, and `products` is the input times the layer's weight.
// `steps_ahead` is 4 or 8, and changes only the speed.
absl::Status RecurOnGpu(const SruOptions& options, const SruLayer& layer,
                        const SruGpuBatch& batch, const Tensor& products,
                        const Tensor& output,
                        int steps_ahead = sru_gpu::kDefaultStepsAhead);

}  // namespace tine::internal

#endif  // TINE_KERNELS_INTERNAL_SRU_GPU_H_
