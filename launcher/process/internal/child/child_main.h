// A child's life, from its first instruction to its exit.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_

#include <sys/types.h>

#include <initializer_list>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/process/internal/protocol.h"

namespace tine::internal {

// Whether tine spawned this process, which has not yet called Init.
bool IsSpawnedBeforeInit();

// Called by Init. In a process that tine spawned, runs the call that arrives
// from the parent and never returns. In any other, returns at once.
void RunIfSpawned();

// Forks, and returns the child's pid. The child does not return: it ties itself
// to `lifeline`, goes back to the state that the program had at Init, and runs
// the call that arrives on `socket`. `inherited` are the call's tensors that
// travel by the fork itself.
absl::StatusOr<pid_t> ForkChild(DescriptorPtr& socket, DescriptorPair& lifeline,
                                const std::vector<Tensor>& inherited);

// Gives the child's pid, and 0 in the child. That has every signal blocked, so
// that its parent's handlers do not run in it, and keeps `spared` open.
absl::StatusOr<pid_t> ForkWithSignalsBlocked(
    std::initializer_list<Descriptor*> spared);

// In a process that a forkserver made that way: runs the child that `request`
// asks for. `restore` undoes the server's own signal settings.
[[noreturn]] void RunServedChild(ForkRequest& request, void (*restore)());

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_
