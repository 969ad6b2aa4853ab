// The half of PoolCore that starts, replaces and ends workers.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/cpus.h"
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

PoolCore::PoolCore(PoolOptions options, Recipe recipe)
    : options_(std::move(options)),
      recipe_(std::move(recipe)),
      cpus_(AvailableCpuCount()) {}

absl::Status PoolCore::Resize(int size) {
  const int before = std::exchange(size_, size);
  for (int index = size; index < before; ++index) {
    Place& place = places_[index];
    place.retry.Cancel();
    place.given_up = absl::OkStatus();
    place.setbacks = {};
    if (place.worker) Feed(*place.worker);
    if (place.worker == nullptr || place.worker->idle()) {
      Fill(index).IgnoreError();
    }
  }
  while (std::cmp_less(places_.size(), size)) places_.emplace_back();
  absl::Status status;
  for (int index = before; index < size; ++index) status.Update(Fill(index));
  FailIfNoWorkerIsLeft();
  EndIfClosed();
  return status;
}

absl::Status PoolCore::Fill(int index) {
  Place& place = places_[index];
  if (index >= size_) {
    FailQueued(
        queue_.TasksIn(index),
        FailureStatus({.kind = Failure::Kind::kCancelled},
                      absl::StrCat("The pool shrank, and no longer has "
                                   "the worker that the task asked for, ",
                                   index)));
    return absl::OkStatus();
  }
  if (place.worker || phase_ == Phase::kEnding || !place.given_up.ok() ||
      place.retry.when() != kNever) {
    return absl::OkStatus();
  }
  WorkerInfo info{.index = index};
  if (const std::vector<int>& gpus = options_.gpus; !gpus.empty()) {
    info.gpu = gpus[index % gpus.size()];
  }
  absl::StatusOr<std::unique_ptr<Worker>> worker =
      Worker::Start(*this, recipe_.plan, info, recipe_.setup);
  if (!worker.ok()) {
    FillLater(index, worker.status());
    return worker.status();
  }
  place.worker = *std::move(worker);
  ++processes_;
  ++totals_.workers_started;
  return absl::OkStatus();
}

void PoolCore::FillLater(int index, const absl::Status& cause) {
  places_[index].retry.Set(DeadlineAfter(kRetryPause),
                           [this, index] { Fill(index).IgnoreError(); });
  CountFailedStart(index, cause,
                   absl::IsResourceExhausted(cause) ? &Setbacks::refused
                                                    : &Setbacks::failed);
}

void PoolCore::OnExit(Worker& worker) {
  const int index = worker.index();
  const std::unique_ptr<Worker> gone = std::move(places_[index].worker);
  idle_.erase(index);
  --processes_;
  if (gone->ready()) {
    if (!gone->leaving()) ++totals_.workers_crashed;
  } else if (phase_ == Phase::kEnding) {
    // There will be no second try, and Close should say what went wrong.
    if (!gone->WasKilled()) start_failure_.Update(gone->StartFailure());
  } else if (!gone->leaving()) {
    const absl::Status cause = gone->StartFailure();
    if (gone->pid() == 0 && absl::IsResourceExhausted(cause)) {
      FillLater(index, cause);
    } else {
      CountFailedStart(
          index, cause,
          gone->WasKilled() ? &Setbacks::killed : &Setbacks::failed);
    }
  }
  EndIfClosed();
  Fill(index).IgnoreError();
  Dispatch();
  FailIfNoWorkerIsLeft();
  EndIfClosed();
}

void PoolCore::CountFailedStart(int index, absl::Status cause,
                                int Setbacks::* kind) {
  Place& place = places_[index];
  ++(place.setbacks.*kind);
  const bool hopeless =
      recipe_.plan.server && recipe_.plan.server->gone_for_good();
  if (!hopeless && place.setbacks.failed < kMostFailedStarts &&
      place.setbacks.killed < kMostKilledStarts &&
      place.setbacks.refused < kMostRefusedStarts) {
    return;
  }
  place.retry.Cancel();
  place.given_up = std::move(cause);
  start_failure_.Update(place.given_up);
  FailQueued(queue_.TasksIn(index), place.given_up);
  FailIfNoWorkerIsLeft();
  EndIfClosed();
}

void PoolCore::FailIfNoWorkerIsLeft() {
  for (int index = 0; index < size_; ++index) {
    if (places_[index].given_up.ok()) return;
  }
  failure_.Update(start_failure_);
  // It may hold a channel's end, on which a reader would wait for ever.
  recipe_.setup.reset();
  FailQueued(queue_.AllTasks(), failure_);
}

void PoolCore::RequestClose() {
  if (InTaskCallback()) waits_for_callbacks_ = false;
  if (phase_ == Phase::kOpen) phase_ = Phase::kClosing;
  EndIfClosed();
}

void PoolCore::EndIfClosed() {
  if (phase_ != Phase::kClosing || unfinished_ > 0 ||
      (pending_callbacks_ > 0 && waits_for_callbacks_)) {
    return;
  }
  phase_ = Phase::kEnding;
  idle_.clear();
  for (Place& place : places_) {
    place.retry.Cancel();
    if (place.worker) place.worker->Dismiss(absl::InfiniteDuration());
  }
}

void PoolCore::RequestStop(absl::Duration grace) {
  phase_ = Phase::kEnding;
  idle_.clear();
  const auto stopped = [](pid_t pid) {
    return FailureStatus({.kind = Failure::Kind::kCancelled, .pid = pid},
                         "The pool was stopped or destroyed before the task "
                         "ended. Close it to finish its tasks");
  };
  for (Place& place : places_) {
    place.retry.Cancel();
    if (place.worker == nullptr) continue;
    for (const TaskPtr& task : place.worker->Stop(grace)) {
      OnResult(task, stopped(place.worker->pid()));
    }
  }
  FailQueued(queue_.AllTasks(), stopped(0));
}

bool PoolCore::settled() const {
  if (phase_ == Phase::kEnding) return true;
  return std::all_of(
      places_.begin(), places_.begin() + size_, [](const Place& place) {
        return !place.given_up.ok() || (place.worker && place.worker->ready() &&
                                        !place.worker->leaving());
      });
}

bool PoolCore::ended() const {
  return phase_ == Phase::kEnding && processes_ == 0 &&
         (pending_callbacks_ == 0 || InTaskCallback());
}

std::vector<pid_t> PoolCore::worker_pids() const {
  std::vector<pid_t> pids(size_);
  for (int index = 0; index < size_; ++index) {
    if (places_[index].worker) pids[index] = places_[index].worker->pid();
  }
  return pids;
}

}  // namespace tine::internal
