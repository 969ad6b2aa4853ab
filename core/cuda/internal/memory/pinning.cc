// The part of gpu_memory.h that page-locks host memory.

#include <sys/mman.h>

#include <mutex>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct Pinning {
  std::mutex mutex;
  // Pages are pinned for all GPUs, through the one that was current at first.
  const Gpu* gpu = nullptr;
};

void Unpin(std::byte* data) {
  const GpuScope scope(*PerProcess<Pinning>().gpu);
  driver().MemHostUnregister(data);
}

}  // namespace

absl::StatusOr<bool> CanPin() {
  const absl::Status status = StartDriver();
  if (InBadFork()) return BadForkError();
  return status.ok();
}

absl::Status PinMapping(const Mapping& mapping) {
  if (mapping.pinned()) return absl::OkStatus();
  TINE_RETURN_IF_ERROR(StartDriver());
  Pinning& pinning = PerProcess<Pinning>();
  const std::lock_guard lock(pinning.mutex);
  if (mapping.pinned()) return absl::OkStatus();
  if (pinning.gpu == nullptr) {
    TINE_ASSIGN_OR_RETURN(const int device, cuda::CurrentDevice());
    TINE_ASSIGN_OR_RETURN(pinning.gpu, OpenGpu(device));
  }
  const GpuScope scope(*pinning.gpu);
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemHostRegister(mapping.data(), mapping.size(),
                                          CU_MEMHOSTREGISTER_PORTABLE),
                 absl::StrCat("pin ", mapping.size(), " bytes")));
  // The driver may hide pinned pages from forked children, to avoid
  // copy-on-write. Shared pages are never copied, and a child may need them.
  madvise(mapping.data(), mapping.size(), MADV_DOFORK);
  mapping.SetPinned(&Unpin);
  return absl::OkStatus();
}

}  // namespace tine::internal
