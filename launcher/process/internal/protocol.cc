#include "tine/launcher/process/internal/protocol.h"

#include <sys/wait.h>

namespace tine::internal {

ExitInfo ToExitInfo(int wait_status, const rusage& usage) {
  return {.exit_code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1,
          .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
          .cpu_time = absl::DurationFromTimeval(usage.ru_utime) +
                      absl::DurationFromTimeval(usage.ru_stime),
          .peak_memory_bytes = int64_t{usage.ru_maxrss} * 1024};
}

}  // namespace tine::internal
