// The part of Worker that times it out or ends it, and says why it ended.

#include <algorithm>
#include <csignal>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/internal/trace/worker_log.h"
#include "tine/launcher/internal/trace/worker_trace.h"
#include "tine/launcher/pool/internal/parent/worker.h"

namespace tine::internal {
namespace {

// A task that finished in time has this much longer for its result to arrive,
// in case its worker was stopped as it sent that.
constexpr absl::Duration kLongestDelivery = absl::Seconds(3);

// When more workers than this have died before they could start a task,
// receiving that task is taken to be what kills them.
constexpr int kMostDeathsBeforeStart = 20;

}  // namespace

void Worker::OnSetupTimeout() {
  setup_timed_out_ = true;
  if (trace_) trace_->OnTimeout();
  process_->AbortWithStack(CatchOutOfMemory([this] {
    return FailureStatus(
        {.kind = Failure::Kind::kTimedOut, .pid = pid()},
        absl::StrCat("Worker ", index_, ", process ", pid(),
                     ", was stopped because its start ran past its ",
                     absl::FormatDuration(setup_timeout_), " timeout"));
  }));
}

void Worker::OnTimeout(bool may_wait_for_result) {
  Reactor::AssertHeld();
  CollectPostedResults();
  if (idle()) return owner_.OnProgress(*this);
  const TaskPtr task = *assigned_.begin();
  if (may_wait_for_result && mailbox_->IsFinished(task->sequence)) {
    return timer_.Set(DeadlineAfter(kLongestDelivery),
                      [this] { OnTimeout(/*may_wait_for_result=*/false); });
  }
  if (trace_) trace_->OnTimeout();
  absl::Status timed_out = CatchOutOfMemory([&] {
    return FailureStatus(
        {.kind = Failure::Kind::kTimedOut, .pid = pid()},
        absl::StrCat("Worker ", index_, ", process ", pid(),
                     ", was stopped because ", task->Describe(),
                     " ran past its ", absl::FormatDuration(task->timeout),
                     " timeout"));
  });
  if (process_->reports_stack()) {
    awaits_stack_ = exiting_ = true;
    return process_->AbortWithStack(std::move(timed_out));
  }
  Kill();
  if (!task->done()) owner_.OnResult(task, std::move(timed_out));
  owner_.OnProgress(*this);
}

void Worker::Interrupt(const Task& task) {
  Reactor::AssertHeld();
  TakeBackUnstarted();
  // Of those that are left, only the last can be running.
  if (assigned_.back() == &task && !mailbox_->IsFinished(task.sequence)) Kill();
}

void Worker::Abort(absl::Status cause) {
  process_->Abort(std::move(cause));
  Kill();
}

void Worker::ReplaceIfMailboxIsDamaged() {
  if (!first_unstarted_ && !mailbox_->damaged()) return;
  Abort(CatchOutOfMemory([this] {
    return FailureStatus(
        {.pid = pid()},
        absl::StrCat(
            "Worker ", index_, ", process ", pid(),
            ", was stopped because it overwrote the memory that it shares with "
            "its pool. Look for a stray write, as with AddressSanitizer"));
  }));
}

void Worker::Kill() {
  Reactor::AssertHeld();
  exiting_ = true;
  timer_.Cancel();
  process_->RequestStop(absl::ZeroDuration());
}

void Worker::RequestExit(absl::Duration limit) {
  Reactor::AssertHeld();
  if (!std::exchange(exiting_, true)) {
    // Any tasks that are left were cancelled.
    while (!idle()) Unassign(*assigned_.front());
    if (ready_) timer_.Cancel();
    if (!SendSign(FrameType::kNoMoreTasks).ok()) return Kill();
    process_->KeepRunning();
  }
  exit_timer_.Set(std::min(exit_timer_.when(), DeadlineAfter(limit)),
                  [this] { Kill(); });
}

TaskList Worker::Stop(absl::Duration grace) {
  Reactor::AssertHeld();
  CollectPostedResults();
  TaskList tasks;
  if (mailbox_->HandlesStopRequests() && grace > absl::ZeroDuration()) {
    TakeBackUnstarted();
    if (!idle()) {
      timer_.Cancel();
      SignalToStop(grace);
      return tasks;
    }
  }
  mailbox_->Revoke(next_sequence_);
  while (!idle()) {
    TaskPtr task = Unassign(*assigned_.front());
    if (!task->done()) tasks.PushBack(std::move(task));
  }
  timer_.Cancel();
  if (ready_ && tasks.empty()) {
    // An idle worker that is asked to exit, and not signalled, runs its state's
    // destructor.
    RequestExit(grace);
  } else {
    SignalToStop(grace);
  }
  return tasks;
}

void Worker::SignalToStop(absl::Duration grace) {
  process_->RequestStop(grace);
  // A worker that outlives the signal exits when its setup or its task ends.
  if (!std::exchange(exiting_, true)) {
    SendSign(FrameType::kNoMoreTasks).IgnoreError();
  }
}

void Worker::OnExit() {
  Reactor::AssertHeld();
  CollectPostedResults();
  EndAnsweredItems();
  if (awaits_stack_ && !idle()) {
    Complete(assigned_.front()->sequence, process_->DeathStatus("", ""));
  }
  if (Task* next = assigned_.front();
      next && ++next->deaths_before_start > kMostDeathsBeforeStart) {
    Complete(next->sequence, DeathDuring("receiving", *next));
  }
  TakeBackUnstarted();
  if (trace_) TraceExit();
  while (!idle()) {
    // More than one item of a run has started only if damage hides which.
    while (assigned_.front()->awaited > 1) {
      const Task& run = *assigned_.front();
      Complete(run.sequence, DeathDuring("running", run));
    }
    TaskPtr task = Unassign(*assigned_.front());
    if (task->done()) continue;
    task->deaths_before_start = 0;
    const absl::Status cause = DeathDuring("running", *task);
    owner_.OnCrash(std::move(task), cause);
  }
  owner_.OnExit(*this);
}

void Worker::TraceExit() {
  // A worker holds two packets at most, and each result brings a reading.
  static_assert(2 * kMostTasksPerPacket < WorkerLog::kCapacity);
  absl::Status crash = CatchOutOfMemory([this] {
    return ready_ ? process_->DeathStatus("Process", "") : StartFailure();
  });
  // A worker exits with a code after a GPU error or damage to its mailbox.
  if (const WorkerExit end = DescribeExit();
      end.requested && end.exit.exit_code <= 0 && !IsFault(crash)) {
    crash = absl::OkStatus();
  }
  trace_->OnExit(
      pid(), crash,
      idle() ? std::nullopt : std::optional(assigned_.front()->sequence));
}

absl::Status Worker::DeathDuring(std::string_view doing, const Task& task) const
    try {
  const std::string who = absl::StrCat("Worker ", index_, ", process");
  const std::string when = absl::StrCat(" while ", doing, " ", task.Describe());
  HeldResult& last_words = process_->result();
  if (last_words.has_value() && !last_words.status().ok()) {
    return WithContext(last_words.status(),
                       absl::StrCat(who, " ", pid(), " gave up", when));
  }
  return process_->DeathStatus(who, when);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

WorkerExit Worker::DescribeExit() const {
  return {.index = index_,
          .pid = pid(),
          .exit = process_->exit_info().value_or(ExitInfo()),
          .requested = exiting_ || setup_timed_out_};
}

absl::Status Worker::StartFailure() const try {
  const std::string who = absl::StrCat("Worker ", index_);
  if (process_->result().has_value() && !process_->result().status().ok()) {
    return WithContext(process_->result().status(), who + " could not start");
  }
  return process_->DeathStatus(who + ", process", " as it started");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

bool Worker::WasRefused() const {
  return !process_->result().has_value() &&
         absl::IsResourceExhausted(StartFailure());
}

bool Worker::WasKilled() const {
  const ExitInfo exit = process_->exit_info().value_or(ExitInfo());
  // A status is lost when the forkserver was killed too.
  return !process_->result().has_value() && !setup_timed_out_ &&
         exit.exit_code < 0 &&
         (exit.signal == SIGKILL || exit.signal == SIGTERM || exit.signal == 0);
}

}  // namespace tine::internal
