#include "tine/launcher/channel/internal/bell.h"

#include <pthread.h>

#include <algorithm>

#include "tine/launcher/internal/transport/futex.h"

namespace tine::internal {
namespace {

constexpr std::chrono::milliseconds kPauseForEachSleeper(5);
constexpr std::chrono::milliseconds kLongestPause(1000);

}  // namespace

bool Bell::SleepUnless(absl::FunctionRef<bool()> ready,
                       std::chrono::milliseconds pause, Deadline deadline) {
  // A futex is no cancellation point.
  pthread_testcancel();
  const uint32_t seen = word_.fetch_or(kMayHaveSleepers) | kMayHaveSleepers;
  if (ready()) return true;
  const Deadline limit =
      Clock::now() +
      std::clamp(kPauseForEachSleeper * sleepers_++, pause, kLongestPause);
  SleepWhile(word_, seen, std::min(limit, deadline));
  if (--sleepers_ < 0) sleepers_ = 0;
  // The ring that woke this one cleared the flag, though others may sleep on.
  word_ |= kMayHaveSleepers;
  return Clock::now() < limit;
}

void Bell::WakeASleeper() {
  uint32_t word = word_ | kMayHaveSleepers;
  if (word_.compare_exchange_strong(word, word + 1) && !WakeOne(word_)) {
    sleepers_ = 0;
  }
}

void Bell::RingForAll() {
  if (word_.fetch_add(2) % 2 != 0 || has_sleepers()) WakeAll(word_);
}

}  // namespace tine::internal
