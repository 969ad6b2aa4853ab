#include "tine/launcher/internal/reactor/exit_watch.h"

#include <algorithm>
#include <utility>

namespace tine::internal {
namespace {

constexpr absl::Duration kShortestPause = absl::Microseconds(100);
// Long enough that the usual exit is over first, and its timer never fires.
constexpr absl::Duration kPauseAfterPidfd = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Milliseconds(50);

}  // namespace

void ExitWatch::Start(const DescriptorPtr& pidfd, Reactor::Handler check) {
  Reactor::AssertHeld();
  Stop();
  check_ = std::move(check);
  pause_ = kPauseAfterPidfd;
  if (pidfd == nullptr || !watch_.Start(pidfd, [this] { Check(); }).ok()) {
    CheckAfter(kShortestPause);
  }
}

void ExitWatch::Hurry() {
  Reactor::AssertHeld();
  if (timer_.when() != kNever) CheckAfter(kShortestPause);
}

void ExitWatch::Stop() {
  Reactor::AssertHeld();
  watch_.Reset();
  timer_.Cancel();
}

void ExitWatch::CheckAfter(absl::Duration pause) {
  pause_ = pause;
  timer_.Set(DeadlineAfter(pause), [this] { Check(); });
}

void ExitWatch::Check() {
  // A pidfd stays readable while a debugger or a stopped forkserver holds the
  // zombie, so watching it further would spin.
  watch_.Reset();
  CheckAfter(std::min(2 * pause_, kLongestPause));
  const Reactor::Handler check = check_;
  check();
}

}  // namespace tine::internal
