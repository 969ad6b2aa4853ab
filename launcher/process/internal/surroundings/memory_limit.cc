#include "tine/launcher/process/internal/surroundings/memory_limit.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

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

}  // namespace

absl::Status LimitFurtherMemory(uint64_t bytes) {
  PerProcess<OwnLimit>().bytes = bytes;
  NameMemoryLimitInErrors(bytes);
  const uint64_t now = OwnStatusNumber("VmData", 10).value_or(0) << 10;
  // The sum wraps around for a limit near 2^64.
  return SetSoftLimit(std::max(now + bytes, bytes));
}

absl::Status LiftMemoryLimit() {
  if (PerProcess<OwnLimit>().bytes == 0) return absl::OkStatus();
  return SetSoftLimit(RLIM_INFINITY);
}

absl::Status RestartMemoryLimit() {
  const uint64_t bytes = PerProcess<OwnLimit>().bytes;
  return bytes == 0 ? absl::OkStatus() : LimitFurtherMemory(bytes);
}

}  // namespace tine::internal
