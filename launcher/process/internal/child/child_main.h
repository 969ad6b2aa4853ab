// A child's life, from its first instruction to its exit.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_

#include <sys/types.h>

#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// Whether tine spawned this process, which has not yet called Init.
bool IsSpawnedBeforeInit();

// Called by Init. In a process that tine spawned, runs the call that arrives
// from the parent and never returns. In any other, returns at once.
void RunIfSpawned();

// Forks, and returns the child's pid. The child does not return: it ties itself
// to `lifeline`, then runs the call that arrives on `socket`. `inherited` are
// the call's tensors that travel by the fork itself. A forkserver passes
// `restore`, which undoes its own signal settings in the child; if that is
// null, the child goes back to the state that the program had at Init.
absl::StatusOr<pid_t> ForkChild(DescriptorPtr& socket, DescriptorPair& lifeline,
                                const std::vector<Tensor>& inherited,
                                void (*restore)() = nullptr);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_
