// The part of PoolCore that follows tasks from the queue to their results.

#include <algorithm>
#include <functional>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/internal/trace/pool_trace.h"
#include "tine/launcher/pool/internal/parent/callback_thread.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine::internal {

namespace {

// Freeing this much memory can take milliseconds.
constexpr size_t kSlowToFree = 32 << 20;

}  // namespace

bool PoolCore::is_open(bool in_callback) const {
  Reactor::AssertHeld();
  return failure_.ok() &&
         (phase_ == Phase::kOpen || (phase_ == Phase::kClosing && in_callback));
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
  task->id = next_id_;
  next_id_ += task->item_count;
  unfinished_ += task->item_count;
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
  if (!idle_.empty()) GiveRunsToAwakeWorkers();
  while (!idle_.empty() &&
         (queue_.Peek(std::nullopt) != nullptr || DueBatcher() != nullptr)) {
    AssignTasks(*slots_[idle_.back()].worker);
  }
  if (!batchers_.empty()) UpdateBatchers();
  TraceQueue();
}

void PoolCore::TraceQueue() {
  if (worker_plan_.trace) [[unlikely]] {
    worker_plan_.trace->OnQueueDepth(counters().queued);
  }
}

// A worker that is woken, or that shares this thread's CPU, takes time from the
// map that feeds them all. So the others are first given all that they can
// hold.
void PoolCore::GiveRunsToAwakeWorkers() {
  if (options_.max_tasks_per_worker != 0 || !batchers_.empty()) return;
  for (int index = 0; index < size_; ++index) {
    const Task* first = queue_.Peek(std::nullopt);
    if (first == nullptr || !first->is_full_run()) return;
    Worker* worker = slots_[index].worker.get();
    if (worker == nullptr || worker->Room() < first->unanswered() ||
        queue_.Peek(index) != nullptr || !worker->IsAwakeOnAnotherCpu()) {
      continue;
    }
    SetIdle(index, false);
    worker->Assign(TakePacket(std::nullopt, first->unanswered()));
    // It stays idle if there was no memory to send the run.
    if (worker->idle()) AssignTasks(*worker);
  }
}

void PoolCore::CollectResults(bool again_soon) {
  Reactor::AssertHeld();
  for (const Slot& slot : slots_) {
    if (slot.worker == nullptr) continue;
    slot.worker->SetWatched(again_soon);
    if (!slot.worker->idle()) slot.worker->Collect();
  }
  Reactor::Get().Notify();
}

void PoolCore::AssignTasks(Worker& worker) {
  Reactor::AssertHeld();
  const int index = worker.index();
  const int64_t most = options_.max_tasks_per_worker;
  const auto tasks_left = [&]() -> size_t {
    if (index >= size_) return 0;
    return most == 0 ? kMostTasksPerPacket : most - worker.tasks_taken();
  };
  SetIdle(index, false);
  while (const size_t room = std::min(worker.Room(), tasks_left())) {
    // A busy worker is not kept busy with tiny tasks while a batch needs it.
    if (!worker.idle() && DueBatcher() != nullptr) break;
    if (worker.idle() && queue_.Peek(index) == nullptr) QueueDueBatch();
    const TaskQueue::QueueId queue = queue_.Peek(index) != nullptr
                                         ? TaskQueue::QueueId(index)
                                         : std::nullopt;
    Task* first = queue_.Peek(queue);
    if (first == nullptr) break;
    if (!worker.idle() && (!first->can_share_packet() || !idle_.empty())) break;
    worker.Assign(TakePacket(queue, room));
  }
  if (!worker.idle() || worker.exiting()) return;
  if (tasks_left() == 0) {
    worker.RequestExit(options_.task_timeout);
  } else if (worker.ready()) {
    SetIdle(index, true);
  }
}

TaskList PoolCore::TakePacket(TaskQueue::QueueId queue, size_t room) {
  Task* first = queue_.Peek(queue);
  // A worker gets no more than its share of the queue, so that the last tasks
  // are spread out. A run is cut up only for workers that are idle.
  size_t share = queue_.size() / size_;
  if (first->run) share = (queue_.size() + idle_.size()) / (idle_.size() + 1);
  if (first->is_full_run()) share = first->unanswered();
  room = first->can_share_packet() ? std::clamp<size_t>(share, 1, room) : 1;
  TaskList tasks;
  do {
    TaskPtr task = queue_.Remove(*first);
    task->awaited = std::min(task->unanswered(), room);
    room -= task->awaited;
    if (task->awaited < task->unanswered()) {
      if (TaskPtr rest = task->Split(task->awaited)) queue_.PushFront(rest);
    }
    tasks.PushBack(std::move(task));
    first = queue_.Peek(queue);
  } while (first != nullptr && first->can_share_packet() &&
           first->unanswered() <= room);
  return tasks;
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
  TraceQueue();
  EndIfClosed();
}

void PoolCore::OnResult(const TaskPtr& task, absl::StatusOr<Message>&& result) {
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
  if (task->run) {
    task->run->SetResult(task->AnswerNext(), std::move(result));
    if (task->unanswered() > 0) return;
    task->result.Set(Message());
    return Report(task);
  }
  for (const Attachment& attachment : task->call.attachments) {
    if (attachment.storage && attachment.storage->size() >= kSlowToFree) {
      Reactor::Get().FreeOutsideLock(attachment.storage);
    }
  }
  task->call = {};
  task->result.Set(std::move(result));
  Report(task);
  if (!task->callbacks.empty()) ScheduleCallbacks(task);
}

void PoolCore::OnShortResult(Task& run, std::string_view body) {
  ++totals_.succeeded;
  --unfinished_;
  run.run->SetShortResult(run.AnswerNext(), body);
}

void PoolCore::Fail(const TaskPtr& task, const absl::Status& cause) {
  for (size_t left = task->unanswered(); left > 0; --left) {
    OnResult(task, cause);
  }
}

void PoolCore::OnCrash(TaskPtr task, const absl::Status& cause) {
  Reactor::AssertHeld();
  if (phase_ == Phase::kEnding) {
    const pid_t pid = FailureOf(cause).value_or(Failure()).pid;
    return Fail(task, IsFault(cause) ? cause : StoppedError(pid));
  }
  // A batch has no retries of its own, and uses those of an item that is alone.
  int& retries_left =
      (task->items.size() == 1 ? task->items[0] : task)->retries_left;
  if (retries_left == 0) {
    OnResult(task, cause);
  } else {
    --retries_left;
    ++totals_.retried;
  }
  if (!task->done()) OnNotStarted(std::move(task));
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
    Fail(queue_.Remove(*task), cause);
  } else {
    OnResult(task, cause);
    worker->Interrupt(*task);
    OnProgress(*worker);
  }
  TraceQueue();
  EndIfClosed();
}

void PoolCore::CancelUnstarted(const MapTasks& tasks) {
  Reactor::AssertHeld();
  // All are taken back first, since the workers go on starting them meanwhile.
  bool took_back = false;
  for (const TaskPtr& task : tasks) {
    task->retries = task->retries_left = 0;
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
  while (Task* task = queue_.Peek(queue)) Fail(queue_.Remove(*task), cause);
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
  TraceQueue();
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

bool PoolCore::Await(Reactor::Lock& lock, const Task& task, Deadline deadline) {
  Reactor::AssertHeld();
  if (unfinished_ <= cpus_ && (deadline == kNever || deadline > Clock::now())) {
    SpinFor(lock, task);
  }
  return Reactor::Get().RunUntil(lock, [&] { return task.done(); }, deadline);
}

void PoolCore::SpinFor(Reactor::Lock& lock, const Task& task) {
  Reactor::AssertHeld();
  if (task.done() || !task.assigned_to || tasks_per_packet_ == 1) return;
  const int index = *task.assigned_to;
  const std::shared_ptr<const Mailbox> mailbox =
      slots_[index].worker->mailbox();
  const uint64_t posted = mailbox->results_posted();
  if (mailbox->AllCollected()) {
    const size_t awaited = task.awaited;
    lock.unlock();
    spinner_.Until(
        [&] { return mailbox->results_posted() - posted >= awaited; });
    lock.lock();
  }
  if (Worker* worker = slots_[index].worker.get()) worker->Collect();
  Reactor::Get().Notify();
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
