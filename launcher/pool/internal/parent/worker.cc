#include "tine/launcher/pool/internal/parent/worker.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/pool/internal/child/worker_main.h"
#include "tine/launcher/process/internal/parent/start.h"

namespace tine::internal {
namespace {

constexpr std::chrono::microseconds kPacketTime(200);

// If no task of a packet ends in this time, the rest go to other workers.
constexpr absl::Duration kStallTime = absl::Milliseconds(5);

// When more workers than this have died before they could start a task,
// receiving that task is taken to be what kills them.
constexpr int kMostDeathsBeforeStart = 20;

// Adds the frames of a task, or none of them.
absl::Status AddTask(std::vector<Packet>& packets, Task& task,
                     uint64_t sequence, const DescriptorPtr& socket) {
  if (!task.is_batch()) {
    return AddFrame(packets, FrameType::kTask, sequence, task.call, socket);
  }
  // Items may have been cancelled since the batch was made.
  task.DropEndedItems();
  std::vector<Packet> own;
  for (const TaskPtr& item : task.items) {
    TINE_RETURN_IF_ERROR(
        AddFrame(own, FrameType::kBatchItem, 0, item->call, socket));
  }
  TINE_RETURN_IF_ERROR(AddFrame(own, FrameType::kTask, sequence, task.call));
  std::ranges::move(own, std::back_inserter(packets));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(
    Owner& owner, const LaunchPlan& plan, WorkerInfo info,
    const std::optional<Message>& setup) {
  Reactor::AssertHeld();
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file, Mailbox::CreateFile());
  TINE_ASSIGN_OR_RETURN(Mailbox mailbox, Mailbox::Open(*file));
  TINE_ASSIGN_OR_RETURN(
      const Message call,
      EncodeCall(MakeCall(&ServeTasks, WriterOf(info.index, info.gpu, file,
                                                setup.has_value())),
                 Destination::kOneReader));
  std::optional<Packet> setup_packet;
  if (setup) {
    TINE_ASSIGN_OR_RETURN(setup_packet,
                          Packet::Make(FrameType::kCall, 0, *setup));
  }
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<Child> process,
                        StartWithoutFork(plan, call));
  if (setup_packet) process->Send(*std::move(setup_packet));
  return std::make_unique<Worker>(owner, info.index, std::move(mailbox),
                                  std::move(process));
}

Worker::Worker(Owner& owner, int index, Mailbox mailbox,
               std::shared_ptr<Child> process)
    : owner_(owner),
      index_(index),
      mailbox_(std::move(mailbox)),
      process_(std::move(process)) {
  process_->set_listener({.on_frame = [this](Frame& frame) { OnFrame(frame); },
                          .on_exit = [this] { OnExit(); }});
}

size_t Worker::TasksPerPacket() const {
  const std::optional<std::chrono::nanoseconds> typical =
      mailbox_.TypicalTaskTime();
  return typical ? std::clamp<size_t>(kPacketTime / *typical, 1,
                                      kMostTasksPerPacket)
                 : 1;
}

size_t Worker::Room() const {
  if (!ready_ || exiting_) return 0;
  const size_t count = TasksPerPacket();
  if (idle()) return count;
  const bool can_add = count > 1 && !stalled_ && assigned_.size() <= count &&
                       !assigned_.front().task->done() &&
                       assigned_.front().task->can_share_packet();
  return can_add ? count : 0;
}

void Worker::Assign(std::vector<TaskPtr> tasks) {
  Reactor::AssertHeld();
  std::vector<Packet> packets;
  for (TaskPtr& task : tasks) {
    task->assigned_to = index_;
    if (const absl::Status added =
            AddTask(packets, *task, next_sequence_, process_->socket());
        !added.ok()) {
      owner_.OnResult(task, added);
      continue;
    }
    assigned_.push_back({next_sequence_++, std::move(task)});
  }
  if (packets.empty()) return;
  for (Packet& packet : packets) process_->Send(std::move(packet));
  if (assigned_.size() == 1) {
    timer_.Set(DeadlineAfter(assigned_.front().task->timeout),
               [this] { OnTimeout(); });
  } else if (timer_.when() == kNever) {
    WatchForStall();
  }
}

void Worker::WatchForStall() {
  timer_.Set(DeadlineAfter(kStallTime), [this, before = finished_] {
    CollectPostedResults();
    // A worker that has claimed no task is not running one, and would only be
    // sent the same tasks again.
    if (finished_ == before && mailbox_.IsClaimed(assigned_.front().sequence)) {
      stalled_ = true;
      TakeBackUnstarted();
    }
    if (assigned_.size() > 1) WatchForStall();
    owner_.OnProgress(*this);
  });
}

void Worker::OnTimeout() {
  Reactor::AssertHeld();
  const auto [sequence, task] = assigned_.front();
  // The task ended in time, and its result is on the way.
  if (mailbox_.IsFinished(sequence)) return;
  Kill();
  owner_.OnResult(
      task, FailureStatus(
                {.kind = Failure::Kind::kTimedOut, .pid = pid()},
                absl::StrCat("Worker ", index_, ", process ", pid(),
                             ", was stopped because ", task->Describe(),
                             " ran past its ",
                             absl::FormatDuration(task->timeout), " timeout")));
  owner_.OnProgress(*this);
}

void Worker::Interrupt(const Task& task) {
  Reactor::AssertHeld();
  TakeBackUnstarted();
  // Of those that are left, only the last can be running.
  if (!idle() && assigned_.back().task.get() == &task &&
      !mailbox_.IsFinished(assigned_.back().sequence)) {
    Kill();
  }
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
    // Any tasks that are left were cancelled. Forget them, so that a late
    // result does not cancel the timer that is set below.
    assigned_.clear();
    timer_.Cancel();
    if (!process_->Send(FrameType::kNoMoreTasks, 0).ok()) return Kill();
  }
  timer_.Set(std::min(timer_.when(), DeadlineAfter(limit)), [this] { Kill(); });
}

std::vector<TaskPtr> Worker::Stop(absl::Duration grace) {
  Reactor::AssertHeld();
  CollectPostedResults();
  mailbox_.Revoke(next_sequence_);
  std::vector<TaskPtr> tasks;
  for (Assignment& each : std::exchange(assigned_, {})) {
    if (!each.task->done()) tasks.push_back(std::move(each.task));
  }
  if (ready_ && tasks.empty()) {
    // An idle worker that is asked to exit, and not signalled, runs its state's
    // destructor.
    RequestExit(grace);
  } else {
    exiting_ = true;
    timer_.Cancel();
    process_->RequestStop(grace);
  }
  return tasks;
}

std::deque<Worker::Assignment>::iterator Worker::FindAssignment(
    uint64_t sequence) {
  return std::ranges::find(assigned_, sequence, &Assignment::sequence);
}

void Worker::OnFrame(Frame& frame) {
  Reactor::AssertHeld();
  CollectPostedResults();
  if (frame.type == FrameType::kReady) {
    ready_ = true;
  } else if (frame.type == FrameType::kGpuFailed) {
    exiting_ = true;
  } else if (frame.type == FrameType::kTaskStarted) {
    CloseDescriptorsOf(frame.id);
  } else if (frame.type == FrameType::kTaskResult) {
    Complete(frame.id, std::move(frame.message));
  } else if (frame.type == FrameType::kTaskError) {
    Complete(frame.id, ErrorFromMessage(frame.message));
  } else if (frame.type == FrameType::kItemResult) {
    return CompleteItem(frame.id, std::move(frame.message));
  } else if (frame.type == FrameType::kItemError) {
    return CompleteItem(frame.id, ErrorFromMessage(frame.message));
  }
  owner_.OnProgress(*this);
}

// Once the worker has a task's descriptors, the pool's copies would keep open a
// stream that the task closes. They are kept only if a retry may need them.
void Worker::CloseDescriptorsOf(uint64_t sequence) {
  const auto found = FindAssignment(sequence);
  if (found == assigned_.end() || found->task->retries_left > 0) return;
  for (Attachment& attachment : found->task->call.attachments) {
    if (IsDescriptor(attachment)) attachment = {};
  }
}

void Worker::CollectPostedResults() {
  while (std::optional<Mailbox::PostedResult> posted = mailbox_.Collect()) {
    Complete(posted->sequence, Message{.body = std::move(posted->body)});
  }
}

void Worker::Complete(uint64_t sequence, absl::StatusOr<Message> result) {
  const auto found = FindAssignment(sequence);
  if (found == assigned_.end()) return;
  const TaskPtr task = std::move(found->task);
  assigned_.erase(found);
  ++finished_;
  stalled_ = false;
  if (idle()) timer_.Cancel();
  if (!task->done()) owner_.OnResult(task, std::move(result));
}

// A batch is sent only to an idle worker, so it is the first assignment.
void Worker::CompleteItem(size_t position, absl::StatusOr<Message> result) {
  if (idle() || !assigned_.front().task->is_batch()) return;
  owner_.OnItemResult(assigned_.front().task, position, std::move(result));
}

void Worker::TakeBackUnstarted() {
  const uint64_t first = mailbox_.Revoke(next_sequence_);
  while (!idle() && assigned_.back().sequence >= first) {
    TaskPtr task = std::move(assigned_.back().task);
    assigned_.pop_back();
    if (!task->done()) owner_.OnNotStarted(std::move(task));
  }
  if (idle()) timer_.Cancel();
}

void Worker::OnExit() {
  Reactor::AssertHeld();
  CollectPostedResults();
  const TaskPtr next = idle() ? nullptr : assigned_.front().task;
  if (next && ++next->deaths_before_start > kMostDeathsBeforeStart &&
      !next->done()) {
    owner_.OnResult(next, process_->DeathStatus(
                              absl::StrCat("Worker ", index_, ", process"),
                              " while receiving " + next->Describe()));
  }
  TakeBackUnstarted();
  for (Assignment& each : std::exchange(assigned_, {})) {
    if (each.task->done()) continue;
    each.task->deaths_before_start = 0;
    const absl::Status cause =
        process_->DeathStatus(absl::StrCat("Worker ", index_, ", process"),
                              " while running " + each.task->Describe());
    owner_.OnCrash(std::move(each.task), cause);
  }
  owner_.OnExit(*this);
}

absl::Status Worker::StartFailure() const {
  const std::string who = absl::StrCat("Worker ", index_);
  if (process_->result().has_value()) {
    return WithContext(process_->result().Take().status(),
                       who + " could not start");
  }
  return process_->DeathStatus(who + ", process", " as it started");
}

bool Worker::WasKilled() const {
  const ExitInfo exit = process_->exit_info().value_or(ExitInfo());
  // A status is lost when the forkserver was killed too.
  return !process_->result().has_value() && exit.exit_code < 0 &&
         (exit.signal == SIGKILL || exit.signal == SIGTERM || exit.signal == 0);
}

}  // namespace tine::internal
