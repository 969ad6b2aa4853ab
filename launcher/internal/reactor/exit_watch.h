#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Calls `check` when a process may have exited, until it is stopped: when its
// pidfd says so, or every little while if it has none. `check` may destroy it.
// Use it under the reactor's lock.
class ExitWatch {
 public:
  void Start(const DescriptorPtr& pidfd, absl::AnyInvocable<void()> check);
  // Looks again soon, because the process has closed its socket.
  void Hurry();
  void Stop();

 private:
  void CheckAfter(absl::Duration pause);

  std::shared_ptr<absl::AnyInvocable<void()>> check_;
  Reactor::Watch watch_;
  Reactor::Timer timer_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_
