// Starting a child by whichever method a Context names.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_START_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_START_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

struct PlanOptions {
  // Set for a plan that serves one immediate fork, whose child inherits most of
  // the surroundings.
  bool inherited = false;
  // The child's thread count if the user gave none; 0 to leave it unset.
  int default_threads = 0;
};

// Checks the context, and records the surroundings. Call it without the
// reactor's lock.
absl::StatusOr<LaunchPlan> MakePlan(const Context& context,
                                    PlanOptions options = {});

// Refuses a fork after CUDA has started, if the child or `call` needs a GPU.
absl::Status CheckForkSuits(const LaunchPlan& plan, const Message& call);

// These two start a child and do not wait for it. Both need the reactor's lock.
// StartChild releases the lock to fork or to spawn, so a reactor's handler may
// call only StartWithoutFork, which holds it until a spawned child's exec.
absl::StatusOr<std::shared_ptr<Child>> StartChild(Reactor::Lock& lock,
                                                  const LaunchPlan& plan,
                                                  const Message& call);
absl::StatusOr<std::shared_ptr<Child>> StartWithoutFork(const LaunchPlan& plan,
                                                        const Message& call);

// Starts a forkserver and waits until it is ready, or kills it after `timeout`.
// Call it without the reactor's lock.
absl::StatusOr<std::shared_ptr<ForkServerLease>> StartForkServer(
    LaunchPlan plan, std::optional<Message> preload,
    absl::Duration timeout = absl::InfiniteDuration());

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_START_H_
