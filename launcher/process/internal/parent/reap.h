// Collecting a direct child's exit status, without waiting for the child.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_REAP_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_REAP_H_

#include <sys/types.h>

#include <optional>

#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {

// Null if the kernel has no pidfds, or there is no room for one. The process's
// exit is then polled for. It does not throw.
DescriptorPtr OpenPidfd(pid_t pid);

// If the child has ended, kills the rest of its process group, reaps it, and
// tells how it ended. `pidfd`, which may be null, tells that of a child that is
// gone already, because the program ignores SIGCHLD or reaps every child.
std::optional<ExitInfo> TryReap(pid_t pid, const DescriptorPtr& pidfd);

// Whether the program's handling of SIGCHLD may reap a child as soon as it
// ends.
bool ProgramMayReapChildren();

// Disposes of a child whose launch failed. It waits at most a second.
void KillAndReap(pid_t pid);

// Reaps the members of a killed process group that have become this process's
// children, as they do if it is PID 1 or a subreaper. It leaves the group's
// leader alone, and waits at most a second.
void ReapOrphansIn(pid_t group);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_REAP_H_
