#include "tine/launcher/pool/internal/submitter.h"

#include <new>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

FutureHandle Submitter::Submit(const TaskOptions& options,
                               const Call& call) const {
  if (pool_ == nullptr) return FutureHandle(nullptr);
  const TaskPtr task = Task::New();
  if (task) task->Encode(call, options, pool_->options(), batcher_);
  Reactor::Lock lock = Reactor::Acquire();
  if (task == nullptr) return FutureHandle(pool_->unallocated_task());
  const bool in_callback = InTaskCallback();
  Reactor::Get().RunUntil(
      lock, [&] { return !full() || !pool_->is_open(in_callback); }, kNever);
  Enqueue(task);
  return FutureHandle(task);
}

absl::StatusOr<FutureHandle> Submitter::TrySubmit(const TaskOptions& options,
                                                  const Call& call) const {
  if (pool_ == nullptr) return InertHandleError();
  // Before encoding as well as after, so that a refusal is cheap.
  Reactor::Lock lock = Reactor::Acquire();
  TINE_RETURN_IF_ERROR(CheckRoom());
  lock.unlock();
  const TaskPtr task = Task::New();
  if (task == nullptr) return OutOfMemoryError();
  task->Encode(call, options, pool_->options(), batcher_);
  lock.lock();
  TINE_RETURN_IF_ERROR(CheckRoom());
  Enqueue(task);
  if (task->id == 0) return task->result.Take().status();
  lock.unlock();
  return FutureHandle(task);
}

absl::Status Submitter::CheckRoom() const try {
  TINE_RETURN_IF_ERROR(pool_->CheckOpen());
  if (!full()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "The pool's queue is full, with `max_queued` at ",
      batcher_ ? batcher_->options().max_queued : pool_->options().max_queued,
      ". Try again when a task has ended"));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

// A task that is refused has no id, and so is not one for TakeFinished.
void Submitter::Enqueue(const TaskPtr& task) const {
  task->report_to = pool_->finished();
  pool_->Enqueue(task);
  pool_->Dispatch();
  if (task->id == 0) task->StopReporting();
}

}  // namespace tine::internal
