#include "tine/core/cuda/devices.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/memory/allocator.h"
#include "tine/core/cuda/internal/sharing/borrowing.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/sharing/work_ticket.h"
#include "tine/core/cuda/internal/worker.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine {
namespace {

using internal::CudaStatus;
using internal::driver;
using internal::Gpu;
using internal::GpuScope;
using internal::OpenGpu;
using internal::PerProcess;

// The last count by a child, and the CUDA_VISIBLE_DEVICES that it saw.
struct Census {
  std::mutex mutex;
  std::optional<std::string> visible;
  std::optional<absl::StatusOr<int>> count;
};

constinit std::atomic<int> default_device{0};

absl::StatusOr<int> CountWithoutStarting() {
  std::optional<std::string> visible;
  if (const char* value = std::getenv("CUDA_VISIBLE_DEVICES")) visible = value;
  Census& census = PerProcess<Census>();
  const std::lock_guard lock(census.mutex);
  if (census.count && census.visible == visible) return *census.count;
  absl::StatusOr<int> count = internal::CountDevicesInChild();
  if (count.ok() || absl::IsUnavailable(count.status())) {
    census.visible = visible;
    census.count = count;
  }
  return count;
}

}  // namespace

namespace cuda {

absl::StatusOr<int> DeviceCount() {
  if (!IsInitialized()) return CountWithoutStarting();
  TINE_RETURN_IF_ERROR(internal::StartDriver());
  int count = 0;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().DeviceGetCount(&count), "count GPUs"));
  return count;
}

absl::StatusOr<int> CurrentDevice() {
  const bool started = IsInitialized();
  TINE_ASSIGN_OR_RETURN(const int count, DeviceCount());
  CUdevice current = 0;
  if (started && driver().CtxGetDevice(&current) == CUDA_SUCCESS) {
    for (int index = 0; index < count; ++index) {
      CUdevice device = 0;
      if (driver().DeviceGet(&device, index) == CUDA_SUCCESS &&
          device == current) {
        return index;
      }
    }
  }
  return default_device.load();
}

absl::Status SetCurrentDevice(int device) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  return CudaStatus(driver().CtxSetCurrent(gpu->context), "choose a GPU");
}

absl::Status Synchronize(int device) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  const GpuScope scope(*gpu);
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().CtxSynchronize(), "finish the GPU's work"));
  internal::AnnounceFinishedWork();
  return absl::OkStatus();
}

absl::StatusOr<MemoryInfo> GetMemoryInfo(int device) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  const GpuScope scope(*gpu);
  MemoryInfo info;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemGetInfo(&info.free_bytes, &info.total_bytes),
                 "measure GPU memory"));
  return info;
}

void ReleaseIdleMemory() {
  if (!internal::CudaIsLive()) return;
  internal::CollectLoans();
  internal::ReleaseIdleSegments();
  internal::ReleaseKeptImports();
}

absl::Status WaitForBorrowers(absl::Duration timeout) {
  if (internal::InBadFork()) return internal::BadForkError();
  const absl::Time start = absl::Now();
  absl::Duration pause = absl::Microseconds(100);
  while (internal::HasBorrowers()) {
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

absl::Status AdoptGpu(int device) {
  TINE_RETURN_IF_ERROR(cuda::SetCurrentDevice(device));
  default_device.store(device);
  return absl::OkStatus();
}

absl::Status FinishGpuWork() {
  // A driver too old for the gate is one that only other libraries use.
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
  if (!CudaIsLive()) return false;
  CollectLoans();
  return HasLegacyLoans();
}

}  // namespace internal
}  // namespace tine
