// The forkserver's main loop. ../protocol.h lists its messages.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_

#include "absl/status/status.h"

namespace tine::internal {

// Runs in the server, as any child's function does. With `has_preload`, it
// first receives a call and runs it. It returns only if it cannot serve, with
// the reason.
absl::Status ServeForks(bool has_preload);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_
