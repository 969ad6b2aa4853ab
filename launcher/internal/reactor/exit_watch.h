// Noticing that a process has exited, with or without a pidfd.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Every method needs the reactor's lock.
class ExitWatch {
 public:
  // Calls `check` whenever the process may have exited, until Stop: when
  // `pidfd` is readable, or, if that is null, at intervals that grow to 50 ms.
  // `check` may destroy this watch.
  void Start(const DescriptorPtr& pidfd, absl::AnyInvocable<void()> check);
  // Shortens the interval again. Call it when the process has closed its
  // socket, since its exit is then near.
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
