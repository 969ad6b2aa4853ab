// A child's life, from its first instruction to its exit.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_

#include <sys/types.h>

#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// Returns at once unless tine spawned this process.
void RunIfSpawned();

// Forks, and returns the pid. The child does not return: it ties itself to
// `lifeline`, then runs what arrives on `socket`. `inherited` are the call's
// local tensors. A forkserver passes `restore`, to undo what it did to itself;
// without it, the child goes back to its state at Init.
absl::StatusOr<pid_t> ForkChild(DescriptorPtr& socket, DescriptorPair& lifeline,
                                const std::vector<Tensor>& inherited,
                                void (*restore)() = nullptr);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_CHILD_MAIN_H_
