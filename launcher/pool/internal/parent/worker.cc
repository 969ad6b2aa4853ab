// The part of Worker that starts it, sends it tasks and collects their results.

#include "tine/launcher/pool/internal/parent/worker.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "tine/core/memory/idle_memory.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/trace/worker_log.h"
#include "tine/launcher/internal/trace/worker_trace.h"
#include "tine/launcher/pool/internal/child/worker_main.h"
#include "tine/launcher/pool/internal/parent/all_workers.h"

namespace tine::internal {
namespace {

constexpr std::chrono::microseconds kPacketTime(200);

// If hardly any of a worker's tiny tasks end in this time, the rest go to other
// workers.
constexpr absl::Duration kStallTime = absl::Milliseconds(5);

// How long a worker whose GPU failed has to exit by itself.
constexpr absl::Duration kLongestExitAfterGpuError = absl::Seconds(10);

// How long an idle worker keeps the shared memory of its last task mapped.
constexpr absl::Duration kKeepingTime = absl::Milliseconds(100);
// How long to wait for it to let go, since it may be stopped.
constexpr absl::Duration kLongestDrop = absl::Seconds(1);

void TraceSent(WorkerTrace& trace, const Task& task) {
  if (!task.is_batch()) {
    trace.OnSent(task.sequence, task.awaited, task.id + task.answered,
                 task.name);
  }
  for (const TaskPtr& item : task.items) {
    trace.OnBatchItemSent(task.sequence, item->id, item->name);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(
    Owner& owner, const WorkerPlan& plan, WorkerInfo info,
    absl::Duration setup_timeout) try {
  Reactor::AssertHeld();
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file, Mailbox::CreateFile());
  TINE_ASSIGN_OR_RETURN(Mailbox mailbox, Mailbox::Open(*file));
  mailbox.Initialize();
  DescriptorPtr log_file;
  std::unique_ptr<WorkerTrace> trace;
  if (plan.trace) {
    TINE_ASSIGN_OR_RETURN(log_file, WorkerLog::CreateFile());
    TINE_ASSIGN_OR_RETURN(
        trace, WorkerTrace::Create(*plan.trace, info.index, *log_file));
  }
  TINE_ASSIGN_OR_RETURN(
      const Message call,
      EncodeCall(
          MakeCall(&ServeTasks, WriterOf(info.index, info.gpu, file,
                                         plan.setup.has_value(), log_file)),
          Destination::kOneReader));
  std::optional<Packet> setup;
  if (plan.setup) {
    TINE_ASSIGN_OR_RETURN(setup,
                          Packet::Make(FrameType::kCall, 0, *plan.setup));
  }
  auto worker = std::make_unique<Worker>(owner, info.index, std::move(mailbox),
                                         setup_timeout);
  worker->trace_ = std::move(trace);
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

Worker::Worker(Owner& owner, int index, Mailbox mailbox,
               absl::Duration setup_timeout)
    : owner_(owner),
      index_(index),
      mailbox_(std::make_shared<Mailbox>(std::move(mailbox))),
      setup_timeout_(setup_timeout) {
  RegisterWorker(*this);
}

Worker::~Worker() { UnregisterWorker(*this); }

size_t Worker::TasksPerPacket() const {
  const std::optional<std::chrono::nanoseconds> typical =
      mailbox_->TypicalTaskTime();
  return typical ? std::clamp<size_t>(kPacketTime / *typical, 1,
                                      kMostTasksPerPacket)
                 : 1;
}

size_t Worker::Room() const {
  if (!ready_ || exiting_) return 0;
  const size_t count = TasksPerPacket();
  if (idle()) return count;
  const bool can_add = count > 1 && !stalled_ && awaited_ <= count &&
                       !assigned_.front()->done() &&
                       assigned_.front()->can_share_packet();
  return can_add ? count : 0;
}

// Adds the frames of a task, or none of them.
absl::Status Worker::AddTask(std::vector<Packet>& packets, Task& task) try {
  if (task.run || task.is_batch()) last_storages_.Clear();
  if (task.run) {
    return AddFrame(
        packets, FrameType::kRun, next_sequence_,
        task.run->Encode(task.map_index + task.answered, task.awaited));
  }
  const DescriptorPtr socket = process_->socket();
  if (!task.is_batch()) {
    const std::optional<Message> rewritten = last_storages_.Rewrite(task.call);
    return AddFrame(packets, FrameType::kTask, next_sequence_,
                    rewritten ? *rewritten : task.call, socket);
  }
  // Items may have been cancelled since the batch was made.
  task.DropEndedItems();
  std::vector<Packet> own;
  for (const TaskPtr& item : task.items) {
    TINE_RETURN_IF_ERROR(
        AddFrame(own, FrameType::kBatchItem, 0, item->call, socket));
  }
  TINE_RETURN_IF_ERROR(
      AddFrame(own, FrameType::kTask, next_sequence_, task.call));
  packets.reserve(packets.size() + own.size());
  std::ranges::move(own, std::back_inserter(packets));
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void Worker::Assign(TaskList tasks) {
  Reactor::AssertHeld();
  const bool was_idle = idle();
  std::vector<Packet> packets;
  while (TaskPtr task = tasks.PopFront()) {
    if (!task->run) task->awaited = 1;
    if (const absl::Status added = AddTask(packets, *task); !added.ok()) {
      owner_.OnResult(task, added);
      if (!task->done()) owner_.OnNotStarted(std::move(task));
      continue;
    }
    keeps_ = last_storages_.keeps_any() ? Keeps::kStorages : Keeps::kNothing;
    task->assigned_to = index_;
    task->sequence = next_sequence_;
    next_sequence_ += task->awaited;
    awaited_ += task->awaited;
    if (trace_) TraceSent(*trace_, *task);
    assigned_.PushBack(std::move(task));
  }
  if (packets.empty()) return;
  for (Packet& packet : packets) {
    // The worker cannot skip a sequence number, so it is of no more use.
    if (absl::Status sent = Send(std::move(packet)); !sent.ok()) {
      return Abort(std::move(sent));
    }
  }
  if (awaited_ == 1) {
    timer_.Set(DeadlineAfter(assigned_.front()->timeout),
               [this] { OnTimeout(/*may_wait_for_result=*/true); });
  } else if (was_idle || timer_.when() == kNever) {
    WatchForStall();
  }
}

absl::Status Worker::Send(Packet packet) {
  if (packet.descriptors.empty() && packet.sent_flags.empty() &&
      mailbox_->Offer(packet.bytes)) {
    if (!mailbox_->IsAsleep()) return absl::OkStatus();
    TINE_ASSIGN_OR_RETURN(packet, Packet::Make(FrameType::kWake, 0, {}));
  }
  mailbox_->CountPacketToSocket();
  return process_->Send(std::move(packet));
}

absl::Status Worker::SendSign(FrameType type) {
  TINE_ASSIGN_OR_RETURN(Packet packet, Packet::Make(type, 0, {}));
  return Send(std::move(packet));
}

void Worker::WatchForStall() {
  timer_.Set(DeadlineAfter(kStallTime), [this, before = finished_] {
    CollectPostedResults();
    EndAnsweredItems();
    // A worker that has claimed no task is not running one, and would only be
    // sent the same tasks again.
    if (!idle() && std::cmp_less_equal(finished_ - before, awaited_ / 8) &&
        mailbox_->IsClaimed(assigned_.front()->sequence)) {
      stalled_ = true;
      TakeBackUnstarted();
    }
    if (awaited_ > 1 && !exiting_) WatchForStall();
    owner_.OnProgress(*this);
  });
}

Task* Worker::FindAssignment(uint64_t sequence) const {
  for (const TaskPtr& task : assigned_) {
    if (task->sequence == sequence) return task.get();
  }
  return nullptr;
}

TaskPtr Worker::Unassign(Task& task) {
  awaited_ -= std::exchange(task.awaited, 0);
  return assigned_.Remove(task);
}

void Worker::OnIdle() {
  if (keeps_ != Keeps::kStorages) return timer_.Cancel();
  timer_.Set(
      DeadlineAfter(IdleMemoryLimit() > 0 ? kKeepingTime : absl::Duration()),
      [this] { DropKeptStorages(); });
}

void Worker::DropKeptStorages() {
  Reactor::AssertHeld();
  if (keeps_ != Keeps::kStorages || !idle() || exiting_) return;
  last_storages_.Clear();
  keeps_ = Keeps::kUntilItReplies;
  drop_deadline_ = DeadlineAfter(kLongestDrop);
  // It may have the packet and yet sleep on, if waking it is what failed.
  if (absl::Status sent = SendSign(FrameType::kDropStorages); !sent.ok()) {
    keeps_ = Keeps::kStorages;
    timer_.Set(DeadlineAfter(kKeepingTime), [this] { DropKeptStorages(); });
  }
}

void Worker::Collect() {
  Reactor::AssertHeld();
  // The worker is about to say which tasks the damage has cost.
  if (mailbox_->AllCollected() || mailbox_->damaged()) return;
  CollectPostedResults();
  owner_.OnProgress(*this);
}

void Worker::OnFrame(Frame& frame) {
  Reactor::AssertHeld();
  SetWatched(false);
  if (frame.type == FrameType::kMailboxDamaged) first_unstarted_ = frame.id;
  CollectPostedResults();
  if (frame.type == FrameType::kReady) {
    ready_ = !setup_timed_out_;
    timer_.Cancel();
  } else if (frame.type == FrameType::kGpuFailed) {
    exiting_ = true;
    RequestExit(kLongestExitAfterGpuError);
  } else if (frame.type == FrameType::kStoragesDropped) {
    if (keeps_ == Keeps::kUntilItReplies) keeps_ = Keeps::kNothing;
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
  Ring::Record buffer;
  while (const std::optional<Mailbox::PostedResult> posted =
             mailbox_->Collect(buffer)) {
    if (Task* run = assigned_.front();
        run != nullptr && run->awaited > 1 &&
        run->sequence == posted->sequence && !posted->failed &&
        buffer.size <= Run::kLargestShortResult) {
      CountResult(*run);
      owner_.OnShortResult(*run, buffer.body());
      continue;
    }
    Complete(posted->sequence,
             CatchOutOfMemory([&]() -> absl::StatusOr<Message> {
               Message message{.body = std::string(posted->body)};
               if (posted->failed) return ErrorFromMessage(std::move(message));
               return message;
             }));
  }
  if (trace_) trace_->Collect(pid());
  ReplaceIfMailboxIsDamaged();
}

void Worker::Complete(uint64_t sequence, absl::StatusOr<Message>&& result) {
  Task* found = FindAssignment(sequence);
  if (found == nullptr) return;
  if (found->awaited > 1) {
    CountResult(*found);
    return owner_.OnResult(found->pool_link.self, std::move(result));
  }
  ++finished_;
  stalled_ = false;
  TaskPtr task = Unassign(*found);
  // An error may mean that the worker could not open the storages.
  if (result.ok()) last_storages_.Remember(task->call);
  if (idle()) OnIdle();
  if (!task->done()) owner_.OnResult(task, std::move(result));
  // A run is left with more items if there was no memory to split it.
  if (!task->done()) owner_.OnNotStarted(std::move(task));
}

void Worker::CountResult(Task& run) {
  ++finished_;
  stalled_ = false;
  ++run.sequence;
  --run.awaited;
  --awaited_;
}

void Worker::EndAnsweredItems() {
  if (idle() || assigned_.front()->answered == 0) return;
  Task& run = *assigned_.front();
  const TaskPtr rest = run.Split(0);
  if (rest == nullptr) return;
  rest->assigned_to = index_;
  rest->sequence = run.sequence;
  rest->awaited = run.awaited;
  const TaskPtr answered = assigned_.Remove(run);
  assigned_.PushFront(rest);
  answered->result.Set(Message());
  Report(answered);
}

// A batch is sent only to an idle worker, so it is the first assignment.
void Worker::CompleteItem(size_t position, absl::StatusOr<Message> result) {
  if (idle() || !assigned_.front()->is_batch()) return;
  owner_.OnItemResult(*assigned_.begin(), position, std::move(result));
}

void Worker::TakeBackUnstarted() {
  Reactor::AssertHeld();
  if (idle()) return;
  // Results that have arrived must not go back to the queue with their run.
  EndAnsweredItems();
  // A task that may have started is never taken back, or it could run twice.
  const uint64_t first = first_unstarted_.value_or(
      mailbox_->Revoke(next_sequence_).value_or(next_sequence_));
  while (!idle() && assigned_.back()->sequence >= first) {
    TaskPtr task = Unassign(*assigned_.back());
    if (!task->done()) owner_.OnNotStarted(std::move(task));
  }
  if (idle()) {
    OnIdle();
  } else if (Task& run = *assigned_.back();
             run.sequence + run.awaited > first) {
    const size_t started = first - run.sequence;
    awaited_ -= std::exchange(run.awaited, started) - started;
    if (TaskPtr rest = run.Split(started)) owner_.OnNotStarted(std::move(rest));
  }
  ReplaceIfMailboxIsDamaged();
}

}  // namespace tine::internal
