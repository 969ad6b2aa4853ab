#include "tine/launcher/pool/future.h"

#include <new>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/pool/internal/parent/callback_thread.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine {
namespace {

using internal::Reactor;

// Holds the reactor's lock, and waits for one task under it.
class TaskWait {
 public:
  bool Wait(const internal::Task& task, absl::Duration timeout) {
    if (task.done()) return true;
    // A pool ends all of its tasks before it is destroyed, so it is there.
    pool_ = task.pool.lock();
    return pool_->Await(lock_, task, internal::DeadlineAfter(timeout));
  }
  void Unlock() { lock_.unlock(); }

 private:
  // Before the lock, since it may be the last reference, and a pool must be
  // destroyed without the lock.
  std::shared_ptr<internal::PoolCore> pool_;
  Reactor::Lock lock_ = Reactor::Acquire();
};

}  // namespace

FutureHandle::FutureHandle(std::shared_ptr<internal::Task> task)
    : task_(std::move(task)), id_(task_ ? task_->id : 0) {}

FutureHandle& FutureHandle::operator=(FutureHandle&& other) noexcept {
  FutureHandle taken(std::move(other));
  std::swap(task_, taken.task_);
  id_ = taken.id_;
  return *this;
}

FutureHandle::~FutureHandle() {
  if (!task_) return;
  const Reactor::Lock lock = Reactor::Acquire();
  task_->StopReporting();
}

bool FutureHandle::done() const {
  if (!task_) return true;
  return TaskWait().Wait(*task_, absl::ZeroDuration());
}

bool FutureHandle::Cancel() {
  if (!task_) return false;
  const Reactor::Lock lock = Reactor::Acquire();
  if (task_->done()) return false;
  // A pool ends all of its tasks before it goes.
  task_->pool.lock()->Cancel(task_.shared());
  Reactor::Get().Notify();
  return true;
}

absl::Status FutureHandle::Finish(absl::Duration timeout,
                                  const internal::ValueReader* read) const try {
  if (!task_) return internal::InertHandleError();
  TaskWait wait;
  if (!wait.Wait(*task_, timeout)) {
    return internal::FailureStatus(
        {.kind = Failure::Kind::kTimedOut},
        absl::StrCat("Still waiting for ", task_->Describe(), " after ",
                     absl::FormatDuration(timeout)));
  }
  task_->StopReporting();
  const internal::HeldResult::Shared result = task_->result.Take();
  wait.Unlock();
  return internal::HeldResult::Decode(result, read);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::Status FutureHandle::CallWhenDone(
    absl::FunctionRef<internal::TaskCallback()> make) try {
  if (!task_) return internal::InertHandleError();
  internal::CallbackJobs job;
  job.push_back({make()});
  // Before the lock, for the same reason as in TaskWait.
  std::shared_ptr<internal::PoolCore> pool;
  const Reactor::Lock lock = Reactor::Acquire();
  TINE_RETURN_IF_ERROR(internal::StartCallbackThread());
  pool = task_->pool.lock();
  task_->callbacks.splice(task_->callbacks.end(), job);
  if (task_->done()) {
    pool ? pool->ScheduleCallbacks(task_.shared())
         : internal::ScheduleCallbacks(task_.shared());
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<size_t> internal::WaitForAnyFuture(
    size_t count, absl::FunctionRef<const FutureHandle*(size_t)> future_at,
    absl::Duration timeout) try {
  if (count == 0) {
    return absl::InvalidArgumentError("WaitAny needs at least one future");
  }
  for (size_t i = 0; i < count; ++i) {
    const FutureHandle* future = future_at(i);
    if (future == nullptr || !future->task_) return InertHandleError();
  }
  size_t index = 0;
  const auto any_done = [&] {
    for (index = 0; index < count; ++index) {
      if (future_at(index)->task_->done()) return true;
    }
    return false;
  };
  Reactor::Lock lock = Reactor::Acquire();
  if (Reactor::Get().RunUntil(lock, any_done, DeadlineAfter(timeout))) {
    return index;
  }
  return FailureStatus({.kind = Failure::Kind::kTimedOut},
                       absl::StrCat("None of the tasks has ended after ",
                                    absl::FormatDuration(timeout)));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine
