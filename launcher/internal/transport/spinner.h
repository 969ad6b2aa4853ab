// Waits briefly without sleeping, since a sleep and its wake-up take longer
// than a peer's quick reply.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_SPINNER_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_SPINNER_H_

#include <atomic>
#include <chrono>

#include "absl/functional/function_ref.h"

namespace tine::internal {

// Lets some tens of nanoseconds pass for each of `pauses`.
void Pause(int pauses);

// Keep one for each place that waits: it spins only while that has been paying
// off there. It gives the core to anything else that can run, which may be the
// peer. Thread-safe. Hold no lock while spinning.
class Spinner {
 public:
  // Longer than it takes a sleeping peer to wake and reply.
  static constexpr std::chrono::microseconds kUsualLimit{50};

  explicit Spinner(std::chrono::microseconds limit = kUsualLimit)
      : limit_(limit) {}

  // Returns whether `ready` became true. If not, the caller should sleep.
  bool Until(absl::FunctionRef<bool()> ready);

 private:
  std::chrono::microseconds limit_;
  // After a spin in vain, this many waits do not spin. `backoff_` is the number
  // to use after the next: each miss doubles it, and each hit takes one off.
  std::atomic<int> waits_to_skip_ = 0;
  std::atomic<int> backoff_ = 0;
  // Whether something else ran during the last yield.
  std::atomic<bool> shares_core_ = false;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_SPINNER_H_
