// The forkserver's own loop, and what it says to its parent.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_

#include "absl/status/status.h"

namespace tine::internal {

// Runs in the server, as any child's function does. With `has_preload`, it
// first runs the call that arrives. It returns only if it cannot serve.
absl::Status ServeForks(bool has_preload);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_
