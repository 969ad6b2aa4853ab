// Submitting one task, or one item of a batched function, within the bound of
// its queue.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_SUBMITTER_H_
#define TINE_LAUNCHER_POOL_INTERNAL_SUBMITTER_H_

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/pool/internal/parent/batcher.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"
#include "tine/launcher/pool/options.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

// Call it without the reactor's lock, which it takes itself.
class Submitter {
 public:
  // `pool` is null for an inert handle, and `batcher` for ordinary tasks.
  explicit Submitter(PoolCore* pool, std::shared_ptr<Batcher> batcher = nullptr)
      : pool_(pool), batcher_(std::move(batcher)) {}

  // Blocks while the queue is full. A refusal is in the future.
  FutureHandle Submit(const TaskOptions& options, const Call& call) const;
  // A full queue is kUnavailable, and any refusal is returned.
  absl::StatusOr<FutureHandle> TrySubmit(const TaskOptions& options,
                                         const Call& call) const;

 private:
  bool full() const { return batcher_ ? batcher_->full() : pool_->full(); }
  absl::Status CheckRoom() const;
  void Enqueue(const TaskPtr& task) const;

  PoolCore* pool_;
  std::shared_ptr<Batcher> batcher_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_SUBMITTER_H_
