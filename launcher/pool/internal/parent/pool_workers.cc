// The part of PoolCore that starts, replaces and ends workers.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/pool/internal/parent/callback_thread.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"

namespace tine::internal {
namespace {

constexpr int kMostFailedStarts = 3;
// A kill from outside says less about the setup, but may be the OOM killer's.
constexpr int kMostKilledStarts = 20;

// A shortage of processes, descriptors or memory is given ten seconds to pass.
constexpr int kMostRefusedStarts = 50;
constexpr absl::Duration kRetryPause = absl::Milliseconds(200);

}  // namespace

absl::Status PoolCore::StoppedError(pid_t pid) {
  return CatchOutOfMemory([&] {
    return FailureStatus({.kind = Failure::Kind::kCancelled, .pid = pid},
                         "The pool was stopped or destroyed before the task "
                         "ended. Close it to finish its tasks");
  });
}

PoolCore::PoolCore(PoolOptions options, WorkerPlan worker_plan)
    : options_(std::move(options)),
      worker_plan_(std::move(worker_plan)),
      cpus_(AvailableCpuCount()) {}

absl::Status PoolCore::Resize(int size) {
  Reactor::AssertHeld();
  TINE_RETURN_IF_ERROR(CatchOutOfMemory([&] {
    queue_.AddWorkers(size);
    idle_.reserve(size);
    while (std::cmp_less(slots_.size(), size)) slots_.emplace_back();
    auto allowance = std::make_shared<Allowance>();
    allowance->Set(Allowance::ForWorkers(size));
    Reactor::Get().FreeOutsideLock(
        std::exchange(worker_plan_.allowance, std::move(allowance)));
  }));
  const int before = std::exchange(size_, size);
  for (int index = size; index < before; ++index) {
    Slot& slot = slots_[index];
    slot.retry.Cancel();
    slot.given_up = absl::OkStatus();
    slot.failed_starts = {};
    if (slot.worker) AssignTasks(*slot.worker);
    if (slot.worker == nullptr || slot.worker->idle()) {
      StartWorker(index).IgnoreError();
    }
  }
  absl::Status status;
  for (int index = before; index < size; ++index) {
    status.Update(StartWorker(index));
  }
  FailIfNoWorkerIsLeft();
  EndIfClosed();
  return status;
}

absl::Status PoolCore::StartWorker(int index) {
  Slot& slot = slots_[index];
  if (index >= size_) {
    FailQueued(index, CatchOutOfMemory([&] {
                 return FailureStatus(
                     {.kind = Failure::Kind::kCancelled},
                     absl::StrCat("The pool shrank, and no longer has "
                                  "the worker that the task asked for, ",
                                  index));
               }));
    return absl::OkStatus();
  }
  if (slot.worker || phase_ == Phase::kEnding || !slot.given_up.ok() ||
      slot.retry.when() != kNever) {
    return absl::OkStatus();
  }
  WorkerInfo info{.index = index};
  if (const std::vector<int>& gpus = options_.gpus; !gpus.empty()) {
    info.gpu = gpus[index % gpus.size()];
  }
  worker_plan_.launch.index = index;
  absl::StatusOr<std::unique_ptr<Worker>> worker =
      Worker::Start(*this, worker_plan_, info, options_.setup_timeout);
  if (!worker.ok()) {
    StartWorkerLater(index, worker.status());
    return worker.status();
  }
  slot.worker = *std::move(worker);
  ++processes_;
  ++totals_.workers_started;
  return absl::OkStatus();
}

void PoolCore::StartWorkerLater(int index, const absl::Status& cause) {
  slots_[index].retry.Set(DeadlineAfter(kRetryPause),
                          [this, index] { StartWorker(index).IgnoreError(); });
  CountFailedStart(index, cause,
                   absl::IsResourceExhausted(cause) ? &FailedStarts::refused
                                                    : &FailedStarts::failed);
}

void PoolCore::OnExit(Worker& worker) {
  Reactor::AssertHeld();
  const int index = worker.index();
  const std::unique_ptr<Worker> gone = std::move(slots_[index].worker);
  SetIdle(index, false);
  --processes_;
  if (options_.on_worker_exit) ScheduleExitCallback(gone->DescribeExit());
  // A task that was given its grace may have come back.
  if (phase_ == Phase::kEnding) FailAllWaiting(StoppedError(gone->pid()));
  if (gone->ready()) {
    if (!gone->exiting()) ++totals_.workers_crashed;
  } else if (phase_ == Phase::kEnding) {
    // There will be no second try, and Close should say what went wrong.
    if (!gone->WasKilled()) start_failure_.Update(gone->StartFailure());
  } else if (!gone->exiting()) {
    const absl::Status cause = gone->StartFailure();
    if (gone->WasRefused()) {
      StartWorkerLater(index, cause);
    } else {
      CountFailedStart(
          index, cause,
          gone->WasKilled() ? &FailedStarts::killed : &FailedStarts::failed);
    }
  }
  EndIfClosed();
  StartWorker(index).IgnoreError();
  Dispatch();
  FailIfNoWorkerIsLeft();
  EndIfClosed();
}

void PoolCore::ScheduleExitCallback(const WorkerExit& exit) {
  CatchOutOfMemory([&] {
    // Callbacks belong to tasks, so this one gets a task that is done.
    const auto task = std::make_shared<Task>();
    task->result.Set(Message());
    task->callbacks.push_back({[this, exit](ResultSource /*result*/) {
      options_.on_worker_exit(exit);
    }});
    ScheduleCallbacks(task);
  }).IgnoreError();
}

void PoolCore::CountFailedStart(int index, absl::Status cause,
                                int FailedStarts::* kind) {
  Slot& slot = slots_[index];
  ++(slot.failed_starts.*kind);
  const bool hopeless =
      worker_plan_.launch.server && worker_plan_.launch.server->gone_for_good();
  if (!hopeless && slot.failed_starts.failed < kMostFailedStarts &&
      slot.failed_starts.killed < kMostKilledStarts &&
      slot.failed_starts.refused < kMostRefusedStarts) {
    return;
  }
  slot.retry.Cancel();
  slot.given_up = std::move(cause);
  start_failure_.Update(slot.given_up);
  FailQueued(index, slot.given_up);
  FailIfNoWorkerIsLeft();
  EndIfClosed();
}

void PoolCore::FailIfNoWorkerIsLeft() {
  for (int index = 0; index < size_; ++index) {
    if (slots_[index].given_up.ok()) return;
  }
  failure_.Update(start_failure_);
  // The setup's arguments may hold a channel's end, whose reader would
  // otherwise wait for ever.
  worker_plan_.setup.reset();
  FailAllWaiting(failure_);
}

void PoolCore::RequestClose() {
  Reactor::AssertHeld();
  if (InTaskCallback()) waits_for_callbacks_ = false;
  if (phase_ == Phase::kOpen) phase_ = Phase::kClosing;
  Dispatch();
  EndIfClosed();
}

void PoolCore::EndIfClosed() {
  if (phase_ != Phase::kClosing || unfinished_ > 0 ||
      (pending_callbacks_ > 0 && waits_for_callbacks_)) {
    return;
  }
  phase_ = Phase::kEnding;
  idle_.clear();
  for (Slot& slot : slots_) {
    slot.retry.Cancel();
    if (slot.worker) slot.worker->RequestExit(absl::InfiniteDuration());
  }
}

void PoolCore::RequestStop(absl::Duration grace) {
  Reactor::AssertHeld();
  phase_ = Phase::kEnding;
  idle_.clear();
  for (Slot& slot : slots_) {
    slot.retry.Cancel();
    if (slot.worker == nullptr) continue;
    for (const TaskPtr& task : slot.worker->Stop(grace)) {
      Fail(task, StoppedError(slot.worker->pid()));
    }
  }
  FailAllWaiting(StoppedError(0));
}

bool PoolCore::all_started() const {
  Reactor::AssertHeld();
  if (phase_ == Phase::kEnding) return true;
  return std::all_of(
      slots_.begin(), slots_.begin() + size_, [](const Slot& slot) {
        return !slot.given_up.ok() ||
               (slot.worker && slot.worker->ready() && !slot.worker->exiting());
      });
}

bool PoolCore::ended(bool in_callback) const {
  Reactor::AssertHeld();
  return phase_ == Phase::kEnding && processes_ == 0 &&
         (pending_callbacks_ == 0 || in_callback);
}

std::vector<pid_t> PoolCore::worker_pids() const {
  Reactor::AssertHeld();
  std::vector<pid_t> pids(size_);
  for (int index = 0; index < size_; ++index) {
    if (slots_[index].worker) pids[index] = slots_[index].worker->pid();
  }
  return pids;
}

}  // namespace tine::internal
