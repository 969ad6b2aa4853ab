#include "tine/launcher/pool/internal/parent/worker.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <iterator>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/pool/internal/child/worker_main.h"

namespace tine::internal {
namespace {

constexpr std::chrono::microseconds kPacketTime(200);

// If no task of a packet ends in this time, the rest go to other workers.
constexpr absl::Duration kStallTime = absl::Milliseconds(5);

// A task that finished in time has this much longer for its result to arrive,
// in case its worker was stopped as it sent that.
constexpr absl::Duration kLongestDelivery = absl::Seconds(3);

// How long a worker whose GPU failed has to exit by itself.
constexpr absl::Duration kLongestExitAfterGpuError = absl::Seconds(10);

// When more workers than this have died before they could start a task,
// receiving that task is taken to be what kills them.
constexpr int kMostDeathsBeforeStart = 20;

// Adds the frames of a task, or none of them.
absl::Status AddTask(std::vector<Packet>& packets, Task& task,
                     uint64_t sequence, const DescriptorPtr& socket) try {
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
  packets.reserve(packets.size() + own.size());
  std::ranges::move(own, std::back_inserter(packets));
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(
    Owner& owner, const WorkerPlan& plan, WorkerInfo info,
    absl::Duration setup_timeout) try {
  Reactor::AssertHeld();
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file, Mailbox::CreateFile());
  TINE_ASSIGN_OR_RETURN(Mailbox mailbox, Mailbox::Open(*file));
  mailbox.Initialize();
  TINE_ASSIGN_OR_RETURN(
      const Message call,
      EncodeCall(MakeCall(&ServeTasks, WriterOf(info.index, info.gpu, file,
                                                plan.setup.has_value())),
                 Destination::kOneReader));
  std::optional<Packet> setup;
  if (plan.setup) {
    TINE_ASSIGN_OR_RETURN(setup,
                          Packet::Make(FrameType::kCall, 0, *plan.setup));
  }
  auto worker = std::make_unique<Worker>(owner, info.index, std::move(mailbox),
                                         setup_timeout);
  TINE_ASSIGN_OR_RETURN(worker->process_, plan.start(plan.launch, call));

  // From here on a failure shows as the worker's exit, which the owner awaits.
  Worker* self = worker.get();
  self->process_->set_listener(
      {.on_frame = [self](Frame& frame) { self->OnFrame(frame); },
       .on_exit = [self] { self->OnExit(); }});
  self->timer_.Set(DeadlineAfter(setup_timeout),
                   [self] { self->OnSetupTimeout(); });
  absl::Status sent =
      setup ? self->process_->Send(*std::move(setup)) : absl::OkStatus();
  if (!sent.ok()) self->process_->Abort(std::move(sent));
  return worker;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void Worker::OnSetupTimeout() {
  setup_timed_out_ = true;
  process_->Abort(CatchOutOfMemory([this] {
    return FailureStatus(
        {.kind = Failure::Kind::kTimedOut, .pid = pid()},
        absl::StrCat("Worker ", index_, ", process ", pid(),
                     ", was stopped because its start ran past its ",
                     absl::FormatDuration(setup_timeout_), " timeout"));
  }));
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
                       !assigned_.front()->done() &&
                       assigned_.front()->can_share_packet();
  return can_add ? count : 0;
}

void Worker::Assign(TaskList tasks) {
  Reactor::AssertHeld();
  std::vector<Packet> packets;
  while (TaskPtr task = tasks.PopFront()) {
    if (const absl::Status added =
            AddTask(packets, *task, next_sequence_, process_->socket());
        !added.ok()) {
      owner_.OnResult(task, added);
      continue;
    }
    task->assigned_to = index_;
    task->sequence = next_sequence_++;
    assigned_.PushBack(std::move(task));
  }
  if (packets.empty()) return;
  for (Packet& packet : packets) {
    // The worker cannot skip a sequence number, so it is of no more use.
    if (absl::Status sent = process_->Send(std::move(packet)); !sent.ok()) {
      return Abort(std::move(sent));
    }
  }
  if (assigned_.size() == 1) {
    timer_.Set(DeadlineAfter(assigned_.front()->timeout),
               [this] { OnTimeout(/*may_wait_for_result=*/true); });
  } else if (timer_.when() == kNever) {
    WatchForStall();
  }
}

void Worker::WatchForStall() {
  timer_.Set(DeadlineAfter(kStallTime), [this, before = finished_] {
    CollectPostedResults();
    // A worker that has claimed no task is not running one, and would only be
    // sent the same tasks again.
    if (finished_ == before &&
        mailbox_.IsClaimed(assigned_.front()->sequence)) {
      stalled_ = true;
      TakeBackUnstarted();
    }
    if (assigned_.size() > 1 && !exiting_) WatchForStall();
    owner_.OnProgress(*this);
  });
}

void Worker::OnTimeout(bool may_wait_for_result) {
  Reactor::AssertHeld();
  const TaskPtr task = *assigned_.begin();
  if (may_wait_for_result && mailbox_.IsFinished(task->sequence)) {
    return timer_.Set(DeadlineAfter(kLongestDelivery),
                      [this] { OnTimeout(/*may_wait_for_result=*/false); });
  }
  Kill();
  if (!task->done()) {
    owner_.OnResult(
        task, CatchOutOfMemory([&] {
          return FailureStatus(
              {.kind = Failure::Kind::kTimedOut, .pid = pid()},
              absl::StrCat("Worker ", index_, ", process ", pid(),
                           ", was stopped because ", task->Describe(),
                           " ran past its ",
                           absl::FormatDuration(task->timeout), " timeout"));
        }));
  }
  owner_.OnProgress(*this);
}

void Worker::Interrupt(const Task& task) {
  Reactor::AssertHeld();
  TakeBackUnstarted();
  // Of those that are left, only the last can be running.
  if (assigned_.back() == &task && !mailbox_.IsFinished(task.sequence)) Kill();
}

void Worker::Abort(absl::Status cause) {
  process_->Abort(std::move(cause));
  Kill();
}

void Worker::ReplaceIfMailboxIsDamaged() {
  if (!first_unstarted_ && !mailbox_.damaged()) return;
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
    assigned_.Clear();
    if (ready_) timer_.Cancel();
    if (!process_->Send(FrameType::kNoMoreTasks, 0).ok()) return Kill();
    process_->KeepRunning();
  }
  exit_timer_.Set(std::min(exit_timer_.when(), DeadlineAfter(limit)),
                  [this] { Kill(); });
}

TaskList Worker::Stop(absl::Duration grace) {
  Reactor::AssertHeld();
  CollectPostedResults();
  mailbox_.Revoke(next_sequence_);
  TaskList tasks;
  while (TaskPtr task = assigned_.PopFront()) {
    if (!task->done()) tasks.PushBack(std::move(task));
  }
  timer_.Cancel();
  if (ready_ && tasks.empty()) {
    // An idle worker that is asked to exit, and not signalled, runs its state's
    // destructor.
    RequestExit(grace);
  } else {
    exiting_ = true;
    process_->RequestStop(grace);
  }
  return tasks;
}

Task* Worker::FindAssignment(uint64_t sequence) const {
  for (const TaskPtr& task : assigned_) {
    if (task->sequence == sequence) return task.get();
  }
  return nullptr;
}

void Worker::OnFrame(Frame& frame) {
  Reactor::AssertHeld();
  if (frame.type == FrameType::kMailboxDamaged) first_unstarted_ = frame.id;
  CollectPostedResults();
  if (frame.type == FrameType::kReady) {
    ready_ = !setup_timed_out_;
    timer_.Cancel();
  } else if (frame.type == FrameType::kGpuFailed) {
    exiting_ = true;
    RequestExit(kLongestExitAfterGpuError);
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
  Task* task = FindAssignment(sequence);
  if (task == nullptr || task->retries_left > 0) return;
  for (Attachment& attachment : task->call.attachments) {
    if (IsDescriptor(attachment)) attachment = {};
  }
}

void Worker::CollectPostedResults() {
  while (std::optional<Mailbox::PostedResult> posted = mailbox_.Collect()) {
    Complete(posted->sequence, std::move(posted->message));
  }
  ReplaceIfMailboxIsDamaged();
}

void Worker::Complete(uint64_t sequence, absl::StatusOr<Message> result) {
  Task* found = FindAssignment(sequence);
  if (found == nullptr) return;
  const TaskPtr task = assigned_.Remove(*found);
  ++finished_;
  stalled_ = false;
  if (idle()) timer_.Cancel();
  if (!task->done()) owner_.OnResult(task, std::move(result));
}

// A batch is sent only to an idle worker, so it is the first assignment.
void Worker::CompleteItem(size_t position, absl::StatusOr<Message> result) {
  if (idle() || !assigned_.front()->is_batch()) return;
  owner_.OnItemResult(*assigned_.begin(), position, std::move(result));
}

void Worker::TakeBackUnstarted() {
  Reactor::AssertHeld();
  if (idle()) return;
  // A task that may have started is never taken back, or it could run twice.
  const uint64_t first = first_unstarted_.value_or(
      mailbox_.Revoke(next_sequence_).value_or(next_sequence_));
  while (!idle() && assigned_.back()->sequence >= first) {
    TaskPtr task = assigned_.Remove(*assigned_.back());
    if (!task->done()) owner_.OnNotStarted(std::move(task));
  }
  if (idle()) timer_.Cancel();
  ReplaceIfMailboxIsDamaged();
}

void Worker::OnExit() {
  Reactor::AssertHeld();
  CollectPostedResults();
  const TaskPtr next = idle() ? nullptr : *assigned_.begin();
  if (next && ++next->deaths_before_start > kMostDeathsBeforeStart &&
      !next->done()) {
    owner_.OnResult(next, DeathDuring("receiving", *next));
  }
  TakeBackUnstarted();
  while (TaskPtr task = assigned_.PopFront()) {
    if (task->done()) continue;
    task->deaths_before_start = 0;
    const absl::Status cause = DeathDuring("running", *task);
    owner_.OnCrash(std::move(task), cause);
  }
  owner_.OnExit(*this);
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
