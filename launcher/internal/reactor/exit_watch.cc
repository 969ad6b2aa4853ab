#include "tine/launcher/internal/reactor/exit_watch.h"

#include <algorithm>
#include <utility>

namespace tine::internal {
namespace {

constexpr absl::Duration kShortestPause = absl::Microseconds(100);
constexpr absl::Duration kLongestPause = absl::Milliseconds(50);

}  // namespace

void ExitWatch::Start(const DescriptorPtr& pidfd,
                      absl::AnyInvocable<void()> check) {
  Reactor::AssertHeld();
  check_ = std::make_shared<absl::AnyInvocable<void()>>(std::move(check));
  if (pidfd == nullptr ||
      !watch_.Start(pidfd, [check = check_] { (*check)(); }).ok()) {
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
  timer_.Set(DeadlineAfter(pause), [this, pause, check = check_] {
    CheckAfter(std::min(2 * pause, kLongestPause));
    (*check)();
  });
}

}  // namespace tine::internal
