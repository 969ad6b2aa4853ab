// The part of PoolCore that follows tasks from the queue to their results.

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
  Reactor::AssertHeld();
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
    return slots_[*task.worker].given_up;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "A task asks for worker ", *task.worker, " of a pool of ", size_));
}

void PoolCore::Submit(absl::Span<const TaskPtr> tasks) {
  Reactor::AssertHeld();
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
    task->batcher ? AddItem(task) : queue_.PushBack(task);
    if (task->worker && idle_.contains(*task->worker)) {
      AssignTasks(*slots_[*task->worker].worker);
    }
  }
  Dispatch();
}

void PoolCore::Dispatch() {
  Reactor::AssertHeld();
  while (!idle_.empty() &&
         (queue_.Peek(std::nullopt) != nullptr || DueBatcher() != nullptr)) {
    AssignTasks(*slots_[*idle_.begin()].worker);
  }
  if (!batchers_.empty()) UpdateBatchers();
}

void PoolCore::AssignTasks(Worker& worker) {
  Reactor::AssertHeld();
  const int index = worker.index();
  const int64_t most = options_.max_tasks_per_worker;
  const auto allowance = [&]() -> size_t {
    if (index >= size_) return 0;
    return most == 0 ? kMostTasksPerPacket : most - worker.tasks_taken();
  };
  idle_.erase(index);
  while (const size_t room = std::min(worker.Room(), allowance())) {
    // A busy worker is not kept busy with tiny tasks while a batch needs it.
    if (!worker.idle() && DueBatcher() != nullptr) break;
    if (worker.idle() && queue_.Peek(index) == nullptr) QueueDueBatch();
    std::vector<TaskPtr> tasks;
    const TaskQueue::QueueId queue = queue_.Peek(index) != nullptr
                                         ? TaskQueue::QueueId(index)
                                         : std::nullopt;
    const Task* first = queue_.Peek(queue);
    if (first == nullptr) break;
    if (!worker.idle() && (!first->can_share_packet() || !idle_.empty())) break;
    // A worker gets no more than its share of the queue, so that the last tasks
    // of a run are spread out.
    const size_t count =
        first->can_share_packet() ? std::min(room, queue_.size() / size_) : 1;
    do {
      tasks.push_back(queue_.Pop(queue));
      first = queue_.Peek(queue);
    } while (tasks.size() < count && first != nullptr &&
             first->can_share_packet());
    worker.Assign(std::move(tasks));
  }
  if (!worker.idle() || worker.exiting()) return;
  if (allowance() == 0) {
    worker.RequestExit(options_.task_timeout);
  } else if (worker.ready()) {
    idle_.insert(index);
  }
}

void PoolCore::OnProgress(Worker& worker) {
  Reactor::AssertHeld();
  if (worker.ready()) {
    slots_[worker.index()].failed_starts = {};
    tasks_per_packet_ = worker.TasksPerPacket();
  }
  // Other workers are served first: if this one has stalled, the tasks that
  // were taken back from it are for them.
  idle_.erase(worker.index());
  Dispatch();
  AssignTasks(worker);
  EndIfClosed();
}

void PoolCore::OnResult(const TaskPtr& task, absl::StatusOr<Message> result) {
  Reactor::AssertHeld();
  if (task->is_batch()) return OnBatchResult(*task, result.status());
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
  Reactor::AssertHeld();
  // A batch has no retries of its own, and uses those of an item that is alone.
  int& retries_left =
      (task->items.size() == 1 ? task->items[0] : task)->retries_left;
  if (retries_left == 0) return OnResult(task, cause);
  --retries_left;
  ++totals_.retried;
  OnNotStarted(std::move(task));
}

void PoolCore::OnNotStarted(TaskPtr task) {
  Reactor::AssertHeld();
  task->assigned_to.reset();
  queue_.PushFront(std::move(task));
}

void PoolCore::Cancel(const TaskPtr& task) {
  Reactor::AssertHeld();
  Worker* worker =
      task->assigned_to ? slots_[*task->assigned_to].worker.get() : nullptr;
  const absl::Status cause = FailureStatus(
      {.kind = Failure::Kind::kCancelled, .pid = worker ? worker->pid() : 0},
      "Cancelled " + task->Describe());
  if (task->batcher) {
    CancelItem(task, cause);
  } else if (worker == nullptr) {
    OnResult(task, cause);
    queue_.ForgetDoneTask();
  } else {
    OnResult(task, cause);
    worker->Interrupt(*task);
    OnProgress(*worker);
  }
  EndIfClosed();
}

void PoolCore::FailQueued(const std::vector<TaskPtr>& tasks,
                          const absl::Status& cause) {
  for (const TaskPtr& task : tasks) {
    queue_.ForgetDoneTask();
    OnResult(task, cause);
  }
}

void PoolCore::ScheduleCallback(TaskPtr task, TaskCallback callback) {
  Reactor::AssertHeld();
  ++pending_callbacks_;
  internal::ScheduleCallback(std::move(task), std::move(callback),
                             [self = shared_from_this()] {
                               --self->pending_callbacks_;
                               self->EndIfClosed();
                             });
}

// Spins briefly before it sleeps, since a wake-up takes longer than a tiny
// task.
bool PoolCore::Await(Reactor::Lock& lock, const Task& task, Deadline deadline) {
  Reactor::AssertHeld();
  constexpr std::chrono::microseconds kLongestSpin(80);
  constexpr int kLongestBackoff = 256;
  const bool spins = deadline > Clock::now() && tasks_per_packet_ > 1 &&
                     unfinished_ < cpus_ && waits_without_spin_ == 0;
  waits_without_spin_ = std::max(waits_without_spin_ - 1, 0);
  const Deadline awake_until = spins ? Clock::now() + kLongestSpin : Deadline();
  const bool done = Reactor::Get().RunUntil(
      lock, [&] { return task.done(); }, deadline, awake_until);
  if (spins && Clock::now() > awake_until) {
    waits_without_spin_ = spin_backoff_ =
        std::min(2 * spin_backoff_ + 1, kLongestBackoff);
  } else if (spins) {
    spin_backoff_ = std::max(spin_backoff_ - 1, 0);
  }
  return done;
}

PoolCounters PoolCore::counters() const {
  Reactor::AssertHeld();
  PoolCounters counters = totals_;
  counters.queued = queue_.CountWithItems();
  for (const std::shared_ptr<Batcher>& batcher : batchers_) {
    counters.queued += batcher->size();
  }
  counters.running = unfinished_ - counters.queued;
  for (const Slot& slot : slots_) {
    if (slot.worker && slot.worker->ready() && !slot.worker->exiting()) {
      ++counters.workers;
    }
  }
  return counters;
}

}  // namespace tine::internal
