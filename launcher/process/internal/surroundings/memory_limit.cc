#include "tine/launcher/process/internal/surroundings/memory_limit.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct OwnLimit {
  uint64_t bytes = 0;
};

absl::Status SetSoftLimit(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  if (setrlimit(RLIMIT_DATA, &limit) == 0) return absl::OkStatus();
  return ErrnoError(errno, "set the child's memory limit");
}

absl::Status AllowBeyondWhatIsMapped(uint64_t bytes) {
  const uint64_t now = OwnStatusNumber("VmData", 10).value_or(0) << 10;
  // The sum wraps around for a limit near 2^64.
  return SetSoftLimit(std::max(now + bytes, bytes));
}

bool CanMapPast(uint64_t limit) {
  const size_t size = 2 * std::min<uint64_t>(limit, SIZE_MAX / 2);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory != MAP_FAILED && munmap(memory, size) == 0;
}

}  // namespace

absl::Status LimitFurtherMemory(uint64_t bytes) {
  PerProcess<OwnLimit>().bytes = bytes;
  NameMemoryLimitInErrors(bytes);
  TINE_RETURN_IF_ERROR(AllowBeyondWhatIsMapped(bytes));
  if (!CanMapPast(bytes)) return absl::OkStatus();
  return absl::UnimplementedError(
      "memory_limit needs a system that applies RLIMIT_DATA to mmap, which "
      "gVisor does not. Leave it at 0, and limit the container's memory");
}

absl::Status LiftMemoryLimit() {
  if (PerProcess<OwnLimit>().bytes == 0) return absl::OkStatus();
  return SetSoftLimit(RLIM_INFINITY);
}

absl::Status RestartMemoryLimit() {
  const uint64_t bytes = PerProcess<OwnLimit>().bytes;
  return bytes == 0 ? absl::OkStatus() : AllowBeyondWhatIsMapped(bytes);
}

}  // namespace tine::internal
