// Children that this process makes and reaps itself: by fork, by spawn, or by
// running a command. All but CheckInitWasCalled need the reactor's lock.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_DIRECT_CHILD_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_DIRECT_CHILD_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

// Releases `lock` for the fork itself, which runs users' atfork handlers.
absl::StatusOr<std::shared_ptr<Child>> ForkDirectly(Reactor::Lock& lock,
                                                    const LaunchPlan& plan,
                                                    const Message& call);

// These two release `lock` while the child gets as far as exec. A caller that
// cannot let go of the lock passes null to Spawn.
absl::StatusOr<std::shared_ptr<Child>> Spawn(Reactor::Lock* lock,
                                             const LaunchPlan& plan,
                                             const Message& call);
absl::StatusOr<std::shared_ptr<Child>> StartCommand(
    Reactor::Lock& lock, const LaunchPlan& plan,
    std::vector<std::string> arguments);

// OK if Spawn can work; otherwise an error that says why not.
absl::Status CheckInitWasCalled();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_DIRECT_CHILD_H_
