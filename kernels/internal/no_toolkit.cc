// Implements gpu_calls.h in a build that found no CUDA Toolkit.

#include "tine/core/cuda/devices.h"
#include "tine/kernels/internal/gpu_calls.h"

namespace tine::internal {

absl::Status LaunchSruKernel(int /*device*/, const std::string& /*name*/,
                             int64_t /*threads*/, const void* /*argument*/) {
  return cuda::DeviceCount().status();
}

absl::Status GemmOnGpu(const Tensor& /*left*/, const Tensor& /*right*/,
                       bool /*transpose_right*/, const Tensor& /*product*/) {
  return cuda::DeviceCount().status();
}

}  // namespace tine::internal
