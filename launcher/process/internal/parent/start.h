// Starting a child by whichever method a Context names.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_START_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_START_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

struct PlanOptions {
  // For one fork, at once, which inherits most of what a plan would hold.
  bool inherited = false;
  // See GatherSurroundings.
  int default_threads = 0;
};

// Checks the context and takes down the surroundings. Needs no lock.
absl::StatusOr<LaunchPlan> MakePlan(const Context& context,
                                    PlanOptions options = {});

// Refuses a fork after CUDA has started, if the child or `call` needs a GPU.
absl::Status CheckForkSuits(const LaunchPlan& plan, const Message& call);

// Both need the reactor's lock and do not wait for the child. The first lets
// go of the lock to fork, so a handler may call only the second.
absl::StatusOr<std::shared_ptr<Child>> StartChild(Reactor::Lock& lock,
                                                  const LaunchPlan& plan,
                                                  const Message& call);
absl::StatusOr<std::shared_ptr<Child>> StartWithoutFork(const LaunchPlan& plan,
                                                        const Message& call);

// Starts a forkserver and waits until it is ready. Call it without the lock.
absl::StatusOr<std::shared_ptr<ForkServerLease>> StartForkServer(
    LaunchPlan plan, std::optional<Message> preload);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_START_H_
