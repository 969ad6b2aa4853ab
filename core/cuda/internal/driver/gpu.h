// One GPU's primary context, which the user's runtime calls share.
//
//   TINE_ASSIGN_OR_RETURN(Gpu* const gpu, OpenGpu(index));
//   const GpuScope scope(*gpu);
//   return CudaStatus(driver().LaunchKernel(..., gpu->stream(), ...), "run
//   it");

#ifndef TINE_CORE_CUDA_INTERNAL_DRIVER_GPU_H_
#define TINE_CORE_CUDA_INTERNAL_DRIVER_GPU_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/driver.h"
#include "tine/core/cuda/stream.h"

namespace tine::internal {

// Names a GPU in every process, as its index does not.
using GpuUuid = std::array<uint8_t, 16>;

// Lives as long as the process.
struct Gpu {
  // The calling thread's current stream.
  CUstream stream() const { return cuda::CurrentStream(index).native(); }
  // The most that is kept for reuse, and again of other processes' memory.
  size_t idle_limit() const { return total_bytes / 16; }

  int index = 0;
  CUdevice device = 0;
  CUcontext context = nullptr;
  GpuUuid uuid = {};
  size_t total_bytes = 0;
  // Of the virtual memory API; 0 if that cannot share this GPU's memory.
  size_t granularity = 0;
  // Until a StreamScope sets it, all of tine's work is in one order.
  std::atomic<bool> has_streams{false};
};

// Both start CUDA, and the GPU's context. Thread-safe.
absl::StatusOr<Gpu*> OpenGpu(int index);
absl::StatusOr<Gpu*> OpenGpu(const GpuUuid& uuid);

absl::Status CheckGpuIndex(int index, int count);

// What memory of the virtual memory API is made with.
CUmemAllocationProp ShareableMemoryOn(const Gpu& gpu);

// Makes the GPU's context current, and then puts back the thread's own.
class GpuScope {
 public:
  explicit GpuScope(const Gpu& gpu)
      : pushed_(driver().CtxPushCurrent(gpu.context) == CUDA_SUCCESS) {}
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope() {
    CUcontext popped = nullptr;
    if (pushed_) driver().CtxPopCurrent(&popped);
  }

 private:
  bool pushed_;
};

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_DRIVER_GPU_H_
