#include <climits>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/kernels/internal/gpu_calls.h"
#include "tine/kernels/internal/sru_gpu_threads.h"

// The compiled kernels are embedded as plain bytes, so that no CUDA runtime
// registers them as the program starts.
asm(".pushsection .rodata\n"
    ".balign 64\n"
    "tine_sru_fatbin:\n"
    ".globl tine_sru_fatbin\n"
    ".hidden tine_sru_fatbin\n"
    ".incbin \"" TINE_SRU_FATBIN
    "\"\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char tine_sru_fatbin[];

namespace tine::internal {
namespace {

class LoadedKernels {
 public:
  // Needs the GPU's context to be current.
  absl::StatusOr<CUfunction> Find(int device, const std::string& name) {
    const std::lock_guard lock(mutex_);
    CUfunction& function = functions_[{device, name}];
    if (function != nullptr) return function;
    constexpr const char* kAction = "load the SRU's kernels";
    if (library_ == nullptr) {
      CUlibrary library = nullptr;
      TINE_RETURN_IF_ERROR(CudaStatus(
          driver().LibraryLoadData(&library, tine_sru_fatbin, nullptr, nullptr,
                                   0, nullptr, nullptr, 0),
          kAction));
      library_ = library;
    }
    CUkernel kernel = nullptr;
    TINE_RETURN_IF_ERROR(CudaStatus(
        driver().LibraryGetKernel(&kernel, library_, name.c_str()), kAction));
    CUfunction found = nullptr;
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().KernelGetFunction(&found, kernel), kAction));
    return function = found;
  }

 private:
  std::mutex mutex_;
  CUlibrary library_ = nullptr;
  std::map<std::pair<int, std::string>, CUfunction> functions_;
};

}  // namespace

absl::Status LaunchSruKernel(int device, const std::string& name,
                             int64_t threads, const void* argument) {
  using sru_gpu::kBlockThreads;
  const int64_t blocks = (threads + kBlockThreads - 1) / kBlockThreads;
  if (blocks > INT_MAX) {
    return absl::ResourceExhaustedError(
        "The batch is too large for one launch on a GPU. Split it");
  }
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  const GpuScope scope(*gpu);
  TINE_ASSIGN_OR_RETURN(CUfunction function,
                        PerProcess<LoadedKernels>().Find(device, name));
  void* arguments[] = {const_cast<void*>(argument)};
  return CudaStatus(
      driver().LaunchKernel(function, static_cast<unsigned>(blocks), 1, 1,
                            kBlockThreads, 1, 1, 0, gpu->stream(), arguments,
                            nullptr),
      "run the SRU's kernel");
}

}  // namespace tine::internal
