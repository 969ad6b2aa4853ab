// The items that wait for one batched function, and when they should go as a
// batch. It does no I/O. Its methods need the reactor's lock.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_BATCHER_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_BATCHER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/pool/internal/parent/task.h"
#include "tine/launcher/pool/options.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

class Batcher {
 public:
  // `call` runs the function on whichever items are sent ahead of it. The
  // constructor, status() and options() need no lock.
  Batcher(const Call& call, BatchingOptions options, const PoolOptions& pool);

  // Not OK if the options are wrong or the function cannot be sent.
  const absl::Status& status() const { return call_.status(); }
  const BatchingOptions& options() const { return options_; }

  // How many items wait to be put in a batch.
  size_t size() const { return waiting_.size(); }
  bool full() const {
    return options_.max_queued != 0 && size() >= options_.max_queued;
  }

  void Add(TaskPtr item);
  TaskPtr Remove(Task& item) { return waiting_.Remove(item); }
  // Removes the oldest item, or gives null.
  TaskPtr PopFront() { return waiting_.PopFront(); }
  // Removes the oldest items, as one batch. If it throws, they stay.
  TaskPtr TakeBatch();

  // These three need an item to be waiting. From `due()` on, a free worker
  // should be sent a batch; Hurry makes that now, for the items here so far.
  TaskId first_id() const { return waiting_.front()->id; }
  Deadline due() const;
  void Hurry() { hurried_through_ = waiting_.back()->id; }

  // The task that calls the function on those of `items` that have not ended;
  // or null if all have.
  TaskPtr MakeBatch(std::vector<TaskPtr> items) const;

 private:
  BatchingOptions options_;
  absl::StatusOr<Message> call_;
  TaskList waiting_;
  TaskId hurried_through_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_BATCHER_H_
