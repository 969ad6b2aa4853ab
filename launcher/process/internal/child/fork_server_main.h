// The forkserver's main loop. ../protocol.h lists its messages.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tine::internal {

// Runs in the server, as any child's function does. With `has_preload`, it
// first receives a call and runs it. It returns only if it cannot serve, with
// the reason.
absl::Status ServeForks(bool has_preload,
                        const std::vector<std::string>& safe_threads,
                        absl::Duration wait_for_threads);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_FORK_SERVER_MAIN_H_
