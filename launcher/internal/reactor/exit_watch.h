// Noticing that a process has exited, with or without a pidfd.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_

#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Every method needs the reactor's lock.
class ExitWatch {
 public:
  // Calls `check` whenever the process may have exited, until Stop: once
  // `pidfd` is readable, or at once if that is null, and from then on at
  // intervals that grow to 50 ms. `check` may destroy this watch. This cannot
  // fail.
  void Start(const DescriptorPtr& pidfd, Reactor::Handler check);
  // Shortens the interval again. Call it when the process has closed its
  // socket, since its exit is then near.
  void Hurry();
  void Stop();

 private:
  void CheckAfter(absl::Duration pause);
  void Check();

  Reactor::Handler check_;
  Reactor::Watch watch_;
  Reactor::Timer timer_;
  absl::Duration pause_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_EXIT_WATCH_H_
