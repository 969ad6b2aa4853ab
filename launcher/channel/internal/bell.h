// Where the processes that wait at one side of a channel sleep, so that an
// event wakes one of them and costs no system call if none sleeps.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_BELL_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_BELL_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

// Lives in shared memory, and starts as zeros. Whoever is woken must ring again
// if it leaves something for another. A peer may die before it rings, or just
// after it is woken, so every sleep here has a limit.
class Bell {
 public:
  // Sleeps unless `ready` is true, at most until `deadline`. Returns false if
  // its own limit ended the sleep. That is `pause`, or up to a second in a
  // crowd, so that all the sleepers together wake no more often than a few.
  bool SleepUnless(absl::FunctionRef<bool()> ready,
                   std::chrono::milliseconds pause, Deadline deadline);
  // A guess, since a killed sleeper is counted for a while.
  bool has_sleepers() const { return sleepers_ > 0; }

  // Call these after the change that makes `ready` true.
  void Ring() {
    if ((word_ & kMayHaveSleepers) != 0) WakeASleeper();
  }
  void RingForAll();

 private:
  // The rest of the word counts the rings that found this set.
  static constexpr uint32_t kMayHaveSleepers = 1;

  void WakeASleeper();

  std::atomic<uint32_t> word_;
  std::atomic<int32_t> sleepers_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_BELL_H_
