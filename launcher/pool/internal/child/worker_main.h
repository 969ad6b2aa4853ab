// What a pool's worker process runs. Its frames, beyond those of any child:
//
// The pool sends kCall with the setup function, if there is one; a kTask for
// each task, whose id is its sequence number; a kRun (run_body.h) for items of
// a map, whose id is that of the first; kDropStorages (kept_storages.h); kWake,
// for a worker that fell asleep as a packet went into the mailbox; and
// kNoMoreTasks.
//
// The worker sends kReady after its setup; kTaskResult or kTaskError for each
// task, unless it posts the result in the mailbox; kResultsPosted at the end
// of a packet, unless the pool has collected those; kStoragesDropped in reply;
// kTaskStarted for a task that holds descriptors, so that the pool closes its
// copies; kGpuFailed before it exits because of a CUDA error; and
// kMailboxDamaged, whose id is the first task that it has not started, before
// it exits because of that.
//
// A call of a batched function is a kBatchItem for each item, and then a kTask.
// If it succeeds, a kItemResult or kItemError for each item, whose id is the
// position of the item, comes before its kTaskResult.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_CHILD_WORKER_MAIN_H_
#define TINE_LAUNCHER_POOL_INTERNAL_CHILD_WORKER_MAIN_H_

#include <optional>

#include "absl/status/status.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// With `has_setup`, first runs the setup call and keeps its result as the
// worker's state. Then runs tasks until kNoMoreTasks. `log_file` is null unless
// the pool is traced.
absl::Status ServeTasks(int index, std::optional<int> gpu,
                        DescriptorPtr mailbox_file, bool has_setup,
                        DescriptorPtr log_file);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_CHILD_WORKER_MAIN_H_
