// The part of PoolCore that follows tasks from the queue to their results.

#include <algorithm>
#include <chrono>
#include <functional>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/pool/internal/parent/callback_thread.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine::internal {

bool PoolCore::is_open() const {
  Reactor::AssertHeld();
  return failure_.ok() && (phase_ == Phase::kOpen ||
                           (phase_ == Phase::kClosing && InTaskCallback()));
}

absl::Status PoolCore::CheckOpen() const try {
  if (is_open() || !failure_.ok()) return failure_;
  return absl::FailedPreconditionError(
      "The pool is closed, and takes no more tasks");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status PoolCore::CheckWorker(const Task& task) const try {
  if (!task.worker) return absl::OkStatus();
  if (*task.worker >= 0 && *task.worker < size_) {
    return slots_[*task.worker].given_up;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "A task asks for worker ", *task.worker, " of a pool of ", size_));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void PoolCore::Enqueue(const TaskPtr& task) {
  Reactor::AssertHeld();
  task->pool = weak_from_this();
  if (!task->done()) {
    absl::Status refusal = is_open() ? CheckWorker(*task) : CheckOpen();
    if (refusal.ok() && task->batcher) refusal = AddItem(task);
    if (!refusal.ok()) task->result.Set(std::move(refusal));
  }
  if (task->done()) return Report(task);
  task->id = next_id_++;
  ++unfinished_;
  if (task->batcher == nullptr) queue_.PushBack(task);
  if (task->worker && IsIdle(*task->worker)) {
    AssignTasks(*slots_[*task->worker].worker);
  }
}

const TaskPtr& PoolCore::unallocated_task() {
  Reactor::AssertHeld();
  unallocated_task_->pool = weak_from_this();
  unallocated_task_->result.Set(OutOfMemoryError());
  return unallocated_task_;
}

bool PoolCore::IsIdle(int index) const {
  return std::ranges::binary_search(idle_, index, std::greater());
}

void PoolCore::SetIdle(int index, bool idle) {
  if (IsIdle(index) == idle) return;
  const auto place = std::ranges::lower_bound(idle_, index, std::greater());
  idle ? idle_.insert(place, index) : idle_.erase(place);
}

void PoolCore::Dispatch() {
  Reactor::AssertHeld();
  while (!idle_.empty() &&
         (queue_.Peek(std::nullopt) != nullptr || DueBatcher() != nullptr)) {
    AssignTasks(*slots_[idle_.back()].worker);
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
  SetIdle(index, false);
  while (const size_t room = std::min(worker.Room(), allowance())) {
    // A busy worker is not kept busy with tiny tasks while a batch needs it.
    if (!worker.idle() && DueBatcher() != nullptr) break;
    if (worker.idle() && queue_.Peek(index) == nullptr) QueueDueBatch();
    TaskList tasks;
    const TaskQueue::QueueId queue = queue_.Peek(index) != nullptr
                                         ? TaskQueue::QueueId(index)
                                         : std::nullopt;
    Task* first = queue_.Peek(queue);
    if (first == nullptr) break;
    if (!worker.idle() && (!first->can_share_packet() || !idle_.empty())) break;
    // A worker gets no more than its share of the queue, so that the last tasks
    // of a run are spread out.
    const size_t count =
        first->can_share_packet() ? std::min(room, queue_.size() / size_) : 1;
    do {
      tasks.PushBack(queue_.Remove(*first));
      first = queue_.Peek(queue);
    } while (tasks.size() < count && first != nullptr &&
             first->can_share_packet());
    worker.Assign(std::move(tasks));
  }
  if (!worker.idle() || worker.exiting()) return;
  if (allowance() == 0) {
    worker.RequestExit(options_.task_timeout);
  } else if (worker.ready()) {
    SetIdle(index, true);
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
  SetIdle(worker.index(), false);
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
  if (!task->callbacks.empty()) ScheduleCallbacks(task);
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
  const absl::Status cause = CatchOutOfMemory([&] {
    return FailureStatus(
        {.kind = Failure::Kind::kCancelled, .pid = worker ? worker->pid() : 0},
        "Cancelled " + task->Describe());
  });
  if (task->batcher) {
    CancelItem(task, cause);
  } else if (worker == nullptr) {
    OnResult(queue_.Remove(*task), cause);
  } else {
    OnResult(task, cause);
    worker->Interrupt(*task);
    OnProgress(*worker);
  }
  EndIfClosed();
}

void PoolCore::CancelUnstarted(const LinkedList<Task, &Task::map_link>& tasks) {
  Reactor::AssertHeld();
  // All are taken back first, since the workers go on starting them meanwhile.
  bool took_back = false;
  for (const TaskPtr& task : tasks) {
    task->retries_left = 0;
    if (const std::optional<int> holder = task->holder();
        holder && !task->done()) {
      slots_[*holder].worker->TakeBackUnstarted();
      took_back = true;
    }
  }
  for (const TaskPtr& task : tasks) {
    if (!task->done() && !task->holder()) Cancel(task);
  }
  if (!took_back) return;
  for (const Slot& slot : slots_) {
    if (slot.worker) OnProgress(*slot.worker);
  }
}

void PoolCore::FailQueued(TaskQueue::QueueId queue, const absl::Status& cause) {
  while (Task* task = queue_.Peek(queue)) OnResult(queue_.Remove(*task), cause);
}

void PoolCore::FailAllWaiting(const absl::Status& cause) {
  FailQueued(std::nullopt, cause);
  for (int index = 0; index < std::ssize(slots_); ++index) {
    FailQueued(index, cause);
  }
  for (const std::shared_ptr<Batcher>& batcher : batchers_) {
    while (const TaskPtr item = batcher->PopFront()) OnResult(item, cause);
  }
  UpdateBatchers();
}

void PoolCore::ScheduleCallbacks(const TaskPtr& task) {
  Reactor::AssertHeld();
  for (CallbackJob& job : task->callbacks) {
    ++pending_callbacks_;
    job.after = [self = shared_from_this()] {
      --self->pending_callbacks_;
      self->EndIfClosed();
    };
  }
  internal::ScheduleCallbacks(task);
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
