// Opens a GPU's primary context, the one that the user's CUDA runtime calls
// also use, and makes it current around driver calls.
//
//   TINE_ASSIGN_OR_RETURN(Gpu* const gpu, OpenGpu(index));
//   const GpuScope scope(*gpu);
//   return CudaStatus(driver().StreamSynchronize(gpu->stream()), "wait");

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

// Identifies a GPU in every process. Its index does not, since that depends on
// CUDA_VISIBLE_DEVICES.
using GpuUuid = std::array<uint8_t, 16>;

// A GPU that OpenGpu has opened. It lives as long as the process.
struct Gpu {
  // The calling thread's current stream.
  CUstream stream() const { return cuda::CurrentStream(index).native(); }
  // The most bytes of this process's idle GPU memory that are kept for reuse.
  size_t idle_limit() const { return total_bytes / 16; }

  // A moment's number, which is above that of every earlier one.
  uint64_t Now() const { return ++last_moment; }
  // Whether a wait for all the GPU's work has succeeded that began after then.
  bool HasFinishedSince(uint64_t moment) const { return finished > moment; }

  int index = 0;
  CUdevice device = 0;
  CUcontext context = nullptr;
  GpuUuid uuid = {};
  size_t total_bytes = 0;
  // The unit in which the virtual memory API allocates, or 0 if that API cannot
  // share this GPU's memory.
  size_t granularity = 0;
  // Set by the first StreamScope. Until then all of tine's work is on the
  // default stream, and so needs no events to order it.
  std::atomic<bool> has_streams{false};
  mutable std::atomic<uint64_t> last_moment{0};
  mutable std::atomic<uint64_t> finished{0};
};

// Finds a GPU, and on first use starts CUDA and the GPU's context. Thread-safe.
absl::StatusOr<Gpu*> OpenGpu(int index);
absl::StatusOr<Gpu*> OpenGpu(const GpuUuid& uuid);

// OK if `index` names one of `count` GPUs, or else an error with the remedy.
absl::Status CheckGpuIndex(int index, int count);

// The properties with which cuMemCreate makes memory on `gpu` that can be
// exported as a descriptor.
CUmemAllocationProp ShareableMemoryOn(const Gpu& gpu);

// Makes the GPU's context current while it lives, and then restores the context
// that the thread had. Meanwhile the thread is in relaxed capture mode, so that
// tine's calls do not break a graph capture on another thread.
class GpuScope {
 public:
  explicit GpuScope(const Gpu& gpu)
      : pushed_(driver().CtxPushCurrent(gpu.context) == CUDA_SUCCESS),
        relaxed_(driver().ThreadExchangeStreamCaptureMode(&mode_) ==
                 CUDA_SUCCESS) {}
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope() {
    if (relaxed_) driver().ThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    if (pushed_) driver().CtxPopCurrent(&popped);
  }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool pushed_;
  bool relaxed_;
};

// Whether the result of a wait or a query says that the work has ended. After a
// sticky error no work runs any more. Other errors say nothing of it.
inline bool MeansDone(CUresult result) {
  return result == CUDA_SUCCESS || IsStickyError(result);
}

// These wait for all of the GPU's work, or for one stream's. Thread-safe.
absl::Status SynchronizeGpu(const Gpu& gpu);
absl::Status SynchronizeStream(const Gpu& gpu, CUstream stream);
// SynchronizeGpu for a destructor: it allocates nothing. Returns false if work
// may still be running, as when a graph capture made the wait fail.
bool TryToFinish(const Gpu& gpu);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_DRIVER_GPU_H_
