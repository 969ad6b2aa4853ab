#include "tine/launcher/internal/transport/spinner.h"

#include <sched.h>

#include <algorithm>

#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constexpr int kLooksBetweenYields = 32;
constexpr int kLongestBackoff = 1024;
// A yield that takes longer has switched to another thread and back.
constexpr std::chrono::nanoseconds kLongestIdleYield(1200);

}  // namespace

void Pause(int pauses) {
  for (int i = 0; i < pauses; ++i) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
}

bool Spinner::Until(absl::FunctionRef<bool()> ready) {
  if (const int skips = waits_to_skip_.load(kRelaxed); skips > 0) {
    waits_to_skip_.store(skips - 1, kRelaxed);
    return false;
  }
  const auto look = [&] {
    const int looks = shares_core_.load(kRelaxed) ? 0 : kLooksBetweenYields;
    for (int i = 0; i < looks; ++i) {
      if (ready()) return true;
      Pause(1);
    }
    return ready();
  };
  const int backoff = backoff_.load(kRelaxed);
  for (Deadline end = kNever; !look();) {
    const Deadline before = Clock::now();
    end = std::min(end, before + limit_);
    sched_yield();
    const Deadline after = Clock::now();
    shares_core_.store(after - before > kLongestIdleYield, kRelaxed);
    // Late is a miss even if `ready` is true by now. A sleeper would have been
    // woken, while this thread had to wait for its turn.
    if (after > end) {
      waits_to_skip_.store(backoff, kRelaxed);
      backoff_.store(std::min(2 * backoff + 1, kLongestBackoff), kRelaxed);
      return ready();
    }
  }
  if (backoff > 0) backoff_.store(backoff - 1, kRelaxed);
  return true;
}

}  // namespace tine::internal
