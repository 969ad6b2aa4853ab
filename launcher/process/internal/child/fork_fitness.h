// A forkserver's check, before it serves, that its children would work.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_FITNESS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_FITNESS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tine::internal {

// Ends the threads of OpenMP and OpenBLAS. Then gives kFailedPrecondition if
// CUDA has started, or if after `wait` a thread is left that is neither known
// to be safe nor named in `safe_threads`.
absl::Status CheckFitToFork(const std::vector<std::string>& safe_threads,
                            absl::Duration wait);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_FITNESS_H_
