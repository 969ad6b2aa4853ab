#include "tine/launcher/internal/transport/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <ctime>
#include <new>

#include "absl/time/time.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

void SleepWhile(const std::atomic<uint32_t>& word, uint32_t seen,
                Deadline deadline) {
  const timespec left = absl::ToTimespec(std::max(
      absl::FromChrono(deadline - Clock::now()), absl::ZeroDuration()));
  syscall(SYS_futex, &word, FUTEX_WAIT, seen,
          deadline == kNever ? nullptr : &left, nullptr, 0);
}

bool WakeOne(const std::atomic<uint32_t>& word) {
  return syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0) > 0;
}

void WakeAll(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

absl::Status MakeOddAndWakeAll(std::atomic<uint32_t>& word) try {
  if (syscall(SYS_futex, &word, FUTEX_WAKE_OP, INT_MAX, nullptr, &word,
              FUTEX_OP(FUTEX_OP_OR, 1, FUTEX_OP_CMP_EQ, 0)) < 0) {
    return ErrnoError(errno, "wake the waiters");
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
