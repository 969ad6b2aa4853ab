// The part of devices.h and worker.h that counts, chooses and measures GPUs.

#include "tine/core/cuda/devices.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>

#include "tine/core/cuda/internal/driver/gpu.h"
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
struct CachedDeviceCount {
  std::mutex mutex;
  std::optional<std::string> visible;
  std::optional<absl::StatusOr<int>> count;
};

constinit std::atomic<int> default_device{0};

absl::StatusOr<int> CountWithoutStarting() {
  std::optional<std::string> visible;
  if (const char* value = std::getenv("CUDA_VISIBLE_DEVICES")) visible = value;
  CachedDeviceCount& cached = PerProcess<CachedDeviceCount>();
  const std::lock_guard lock(cached.mutex);
  if (cached.count && cached.visible == visible) return *cached.count;
  absl::StatusOr<int> count = internal::CountDevicesInChild();
  if (count.ok() || absl::IsUnavailable(count.status())) {
    cached.visible = visible;
    cached.count = count;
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

absl::StatusOr<MemoryInfo> GetMemoryInfo(int device) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  const GpuScope scope(*gpu);
  MemoryInfo info;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemGetInfo(&info.free_bytes, &info.total_bytes),
                 "measure GPU memory"));
  return info;
}

}  // namespace cuda

namespace internal {

absl::Status AdoptGpu(int device) {
  TINE_RETURN_IF_ERROR(cuda::SetCurrentDevice(device));
  default_device.store(device);
  return absl::OkStatus();
}

}  // namespace internal
}  // namespace tine
