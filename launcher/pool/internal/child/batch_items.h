// The items of the batched call that a worker is running. Only the worker's
// main thread uses them.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_CHILD_BATCH_ITEMS_H_
#define TINE_LAUNCHER_POOL_INTERNAL_CHILD_BATCH_ITEMS_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/fork.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

struct BatchItems {
  static BatchItems& Get() { return PerProcess<BatchItems>(); }

  // Sends every item's result or error, and then the end of the task
  // `sequence`, in as few packets as they fit.
  absl::Status SendResults(ParentLink& parent, uint64_t sequence) const;

  // Each is the item as it arrived, until the thunk replaces it with its
  // result.
  std::vector<absl::StatusOr<Message>> messages;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_CHILD_BATCH_ITEMS_H_
