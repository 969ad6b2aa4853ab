// The part of devices.h, stream.h and worker.h that waits for GPU work or for
// borrowers, and releases memory. It needs all the folders of internal/.

#include <algorithm>

#include "absl/time/clock.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/memory/allocator.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/worker.h"
#include "tine/core/cuda/stream.h"
#include "tine/core/os/internal/status.h"

namespace tine {
namespace cuda {

absl::Status Synchronize(int device) {
  TINE_ASSIGN_OR_RETURN(const auto* const gpu, internal::OpenGpu(device));
  return internal::SynchronizeGpu(*gpu);
}

absl::Status Stream::Synchronize() const {
  TINE_ASSIGN_OR_RETURN(const auto* const gpu, internal::OpenGpu(device_));
  return internal::SynchronizeStream(*gpu, native_);
}

void ReleaseIdleMemory() {
  if (internal::CudaIsLive()) internal::ReleaseIdleGpuMemory();
}

absl::Status WaitForBorrowers(absl::Duration timeout) {
  if (internal::InBadFork()) return internal::BadForkError();
  const absl::Time start = absl::Now();
  absl::Duration pause = absl::Microseconds(100);
  while (internal::CollectLoans(internal::Recall::kFragile).fragile) {
    if (absl::Now() - start >= timeout) {
      return absl::DeadlineExceededError(
          "A process or an unread message still holds this process's GPU "
          "memory");
    }
    absl::SleepFor(pause);
    pause = std::min(2 * pause, absl::Milliseconds(50));
  }
  return absl::OkStatus();
}

}  // namespace cuda

namespace internal {

absl::Status FinishGpuWork() {
  // If the driver is too old for tine to load, only other libraries use it, and
  // tine has no way to wait for them.
  if (!CudaIsLive() || !StartDriver().ok()) return absl::OkStatus();
  TINE_ASSIGN_OR_RETURN(const int count, cuda::DeviceCount());
  for (int index = 0; index < count; ++index) {
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().DeviceGet(&device, index), "find a GPU"));
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().DevicePrimaryCtxGetState(device, &flags, &active),
                   "finish the GPU's work"));
    if (active != 0) TINE_RETURN_IF_ERROR(cuda::Synchronize(index));
  }
  return absl::OkStatus();
}

bool HasBorrowers() {
  return CudaIsLive() && CollectLoans(Recall::kStale).legacy_out;
}

}  // namespace internal
}  // namespace tine
