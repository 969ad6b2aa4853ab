// The half of PoolCore that follows tasks from the queue to their results.

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/pool/internal/parent/callback_thread.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine::internal {

absl::Status PoolCore::CheckOpen() const {
  TINE_RETURN_IF_ERROR(failure_);
  if (phase_ == Phase::kOpen ||
      (phase_ == Phase::kClosing && InTaskCallback())) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      "The pool is closed, and takes no more tasks");
}

absl::Status PoolCore::CheckWorker(const Task& task) const {
  if (!task.worker) return absl::OkStatus();
  if (*task.worker >= 0 && *task.worker < size_) {
    return places_[*task.worker].given_up;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "A task asks for worker ", *task.worker, " of a pool of ", size_));
}

void PoolCore::Submit(absl::Span<const TaskPtr> tasks) {
  const absl::Status open = CheckOpen();
  for (const TaskPtr& task : tasks) {
    task->pool = weak_from_this();
    if (!task->done()) {
      absl::Status refusal = open.ok() ? CheckWorker(*task) : open;
      if (!refusal.ok()) task->result.Set(std::move(refusal));
    }
    if (task->done()) {
      Report(task);
      continue;
    }
    task->id = next_id_++;
    ++unfinished_;
    queue_.PushBack(task);
    if (task->worker && idle_.contains(*task->worker)) {
      Feed(*places_[*task->worker].worker);
    }
  }
  Dispatch();
}

void PoolCore::Dispatch() {
  while (!idle_.empty() && queue_.Peek(std::nullopt) != nullptr) {
    Feed(*places_[*idle_.begin()].worker);
  }
}

void PoolCore::Feed(Worker& worker) {
  const int index = worker.index();
  const int64_t most = options_.max_tasks_per_worker;
  const auto allowance = [&]() -> size_t {
    if (index >= size_) return 0;
    return most == 0 ? kLargestBatch : most - worker.tasks_taken();
  };
  idle_.erase(index);
  while (const size_t room = std::min(worker.Room(), allowance())) {
    std::vector<TaskPtr> batch;
    const TaskQueue::Line line =
        queue_.Peek(index) != nullptr ? TaskQueue::Line(index) : std::nullopt;
    const Task* first = queue_.Peek(line);
    if (first == nullptr) break;
    if (!worker.idle() && (!first->can_batch() || !idle_.empty())) break;
    // No more than its share, so that the last tasks of a run are spread out.
    const size_t count =
        first->can_batch() ? std::min(room, queue_.size() / size_) : 1;
    do {
      batch.push_back(queue_.Pop(line));
      first = queue_.Peek(line);
    } while (batch.size() < count && first != nullptr && first->can_batch());
    worker.Assign(std::move(batch));
  }
  if (!worker.idle() || worker.leaving()) return;
  if (allowance() == 0) {
    worker.Dismiss(options_.task_timeout);
  } else if (worker.ready()) {
    idle_.insert(index);
  }
}

void PoolCore::OnProgress(Worker& worker) {
  if (worker.ready()) {
    places_[worker.index()].setbacks = {};
    batch_size_ = worker.BatchSize();
  }
  // Others first: if this one has stalled, what it gave back is for them.
  idle_.erase(worker.index());
  Dispatch();
  Feed(worker);
  EndIfClosed();
}

void PoolCore::OnResult(const TaskPtr& task, absl::StatusOr<Message> result) {
  if (result.ok()) {
    ++totals_.succeeded;
  } else {
    const Failure::Kind kind =
        FailureOf(result.status()).value_or(Failure()).kind;
    ++(kind == Failure::Kind::kCancelled ? totals_.cancelled : totals_.failed);
    if (kind == Failure::Kind::kTimedOut) ++totals_.timed_out;
  }
  --unfinished_;
  task->call = {};
  task->result.Set(std::move(result));
  Report(task);
  for (TaskCallback& callback : std::exchange(task->callbacks, {})) {
    ScheduleCallback(task, std::move(callback));
  }
}

void PoolCore::OnCrash(TaskPtr task, const absl::Status& cause) {
  if (task->retries_left == 0) return OnResult(task, cause);
  --task->retries_left;
  ++totals_.retried;
  OnNotStarted(std::move(task));
}

void PoolCore::OnNotStarted(TaskPtr task) {
  task->assigned_to.reset();
  queue_.PushFront(std::move(task));
}

void PoolCore::Cancel(const TaskPtr& task) {
  Worker* worker =
      task->assigned_to ? places_[*task->assigned_to].worker.get() : nullptr;
  OnResult(task, FailureStatus({.kind = Failure::Kind::kCancelled,
                                .pid = worker ? worker->pid() : 0},
                               "Cancelled " + task->Describe()));
  if (worker == nullptr) {
    queue_.CountOut();
  } else {
    worker->Interrupt(*task);
    OnProgress(*worker);
  }
  EndIfClosed();
}

void PoolCore::FailQueued(const std::vector<TaskPtr>& tasks,
                          const absl::Status& cause) {
  for (const TaskPtr& task : tasks) {
    queue_.CountOut();
    OnResult(task, cause);
  }
}

void PoolCore::ScheduleCallback(TaskPtr task, TaskCallback callback) {
  ++pending_callbacks_;
  internal::ScheduleCallback(std::move(task), std::move(callback),
                             [self = shared_from_this()] {
                               --self->pending_callbacks_;
                               self->EndIfClosed();
                             });
}

// To be woken costs more than a tiny task does.
bool PoolCore::Await(Reactor::Lock& lock, const Task& task, Deadline deadline) {
  constexpr std::chrono::microseconds kLongestSpin(80);
  constexpr int kLongestRest = 256;
  const bool spins = deadline > Clock::now() && batch_size_ > 1 &&
                     unfinished_ < cpus_ && sleepy_waits_ == 0;
  sleepy_waits_ = std::max(sleepy_waits_ - 1, 0);
  const Deadline awake_until = spins ? Clock::now() + kLongestSpin : Deadline();
  const bool done = Reactor::Get().RunUntil(
      lock, [&] { return task.done(); }, deadline, awake_until);
  if (spins && Clock::now() > awake_until) {
    sleepy_waits_ = next_rest_ = std::min(2 * next_rest_ + 1, kLongestRest);
  } else if (spins) {
    next_rest_ = std::max(next_rest_ - 1, 0);
  }
  return done;
}

PoolCounters PoolCore::counters() const {
  PoolCounters counters = totals_;
  counters.queued = queue_.size();
  counters.running = unfinished_ - queue_.size();
  for (const Place& place : places_) {
    if (place.worker && place.worker->ready() && !place.worker->leaving()) {
      ++counters.workers;
    }
  }
  return counters;
}

}  // namespace tine::internal
