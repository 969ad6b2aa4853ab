// What a pool's worker process runs.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_CHILD_WORKER_MAIN_H_
#define TINE_LAUNCHER_POOL_INTERNAL_CHILD_WORKER_MAIN_H_

#include <optional>

#include "absl/status/status.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// With `has_setup`, first runs the call that arrives, and keeps its result as
// the state. Then runs tasks until it is told that there are no more.
absl::Status ServeTasks(int index, std::optional<int> gpu,
                        DescriptorPtr mailbox_file, bool has_setup);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_CHILD_WORKER_MAIN_H_
