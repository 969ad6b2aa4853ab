// The functions of process.h that start children.

#include <sys/resource.h>

#include <algorithm>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/parent/direct_child.h"
#include "tine/launcher/process/internal/parent/start.h"
#include "tine/launcher/process/internal/process_access.h"
#include "tine/launcher/process/process.h"

namespace tine {
namespace internal {

absl::StatusOr<ProcessHandle> LaunchCall(const Context& context,
                                         const Call& call,
                                         bool is_closure) try {
  const bool forks = context.start_method == StartMethod::kFork;
  if (is_closure && !forks) {
    return absl::FailedPreconditionError(
        "LaunchClosure needs StartMethod::kFork. Under spawn or forkserver, "
        "use Launch and pass the captures as arguments");
  }
  TINE_ASSIGN_OR_RETURN(const Message message,
                        EncodeCall(call, forks ? Destination::kForkedChild
                                               : Destination::kOneReader));
  TINE_ASSIGN_OR_RETURN(LaunchPlan plan,
                        MakePlan(context, {.inherited = forks}));
  plan.is_single_launch = true;
  Reactor::Lock lock = Reactor::Acquire();
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<Child> child,
                        StartChild(lock, plan, message));
  // If the thread is cancelled as it waits, no handle will stop the child.
  absl::Cleanup abandon = [&] {
    child->RequestStop(absl::ZeroDuration());
    Reactor::Get().StartBackgroundThread().IgnoreError();
  };
  Reactor::Get().RunUntil(
      lock, [&] { return child->pid() != 0 || child->exited(); }, kNever);
  std::move(abandon).Cancel();
  if (child->pid() == 0) return child->DeathStatus("Process", " as it started");
  lock.unlock();
  return ProcessAccess::Make(std::move(child));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace internal

absl::StatusOr<Process<void>> LaunchCommand(
    const Context& context, std::vector<std::string> arguments) try {
  const auto has_zero_byte = [](const std::string& argument) {
    return argument.find('\0') != std::string::npos;
  };
  if (arguments.empty() || arguments[0].empty() ||
      std::ranges::any_of(arguments, has_zero_byte)) {
    return absl::InvalidArgumentError(
        "A command needs a program's name, and arguments with no zero byte");
  }
  Context command{StartMethod::kFork, context.process};
  // Another program starts with nothing of its parent's, so all of it counts.
  if (const uint64_t limit = context.process.memory_limit; limit != 0) {
    rlimit own{};
    getrlimit(RLIMIT_DATA, &own);
    uint64_t hard = own.rlim_max;
    for (const ResourceLimit& given : context.process.limits) {
      if (given.resource == RLIMIT_DATA) hard = given.hard.value_or(hard);
    }
    command.process.limits.push_back(
        {RLIMIT_DATA, std::min(limit, hard), hard});
  }
  TINE_ASSIGN_OR_RETURN(const internal::LaunchPlan plan,
                        internal::MakePlan(command));
  std::string name = arguments[0];
  internal::Reactor::Lock lock = internal::Reactor::Acquire();
  TINE_ASSIGN_OR_RETURN(
      std::shared_ptr<internal::Child> child,
      internal::StartCommand(lock, plan, std::move(arguments)));
  lock.unlock();
  return internal::Typed<void>(
      internal::ProcessAccess::Make(std::move(child), std::move(name)));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
