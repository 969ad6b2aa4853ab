// Deadlines on the monotonic clock, which setting the date does not move.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_DEADLINE_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_DEADLINE_H_

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdint>

#include "absl/time/time.h"

namespace tine::internal {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

inline constexpr Deadline kNever = Deadline::max();

inline Deadline DeadlineAfter(absl::Duration timeout) {
  constexpr absl::Duration kCentury = absl::Hours(24 * 365 * 100);
  if (timeout >= kCentury) return kNever;
  return Clock::now() +
         absl::ToChronoNanoseconds(std::max(timeout, absl::ZeroDuration()));
}

// The timeout to give poll or epoll_wait for `deadline`, rounded up.
inline int MillisecondsUntil(Deadline deadline) {
  if (deadline == kNever) return -1;
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_DEADLINE_H_
