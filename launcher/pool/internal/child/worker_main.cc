#include "tine/launcher/pool/internal/child/worker_main.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "tine/core/cuda/internal/worker.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/pool/internal/child/batch_items.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/this_worker.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/child/parent_link.h"

namespace tine {
namespace internal {
namespace {

struct Identity {
  std::optional<WorkerInfo> worker;
};

class TaskLoop {
 public:
  TaskLoop(Mailbox& mailbox, std::shared_ptr<void>& state)
      : mailbox_(mailbox), state_(state) {}

  absl::Status Run() {
    while (true) {
      if (!parent_.has_frames() &&
          std::exchange(has_unannounced_results_, false)) {
        TINE_RETURN_IF_ERROR(parent_.Send(FrameType::kResultsPosted, 0));
      }
      Frame frame = parent_.Receive();
      if (frame.type == FrameType::kNoMoreTasks) return absl::OkStatus();
      if (frame.type == FrameType::kBatchItem) {
        batch_.messages.push_back(std::move(frame.message));
        continue;
      }
      ExitIfMailboxIsDamaged(frame.id);
      if (mailbox_.Claim(frame.id)) {
        if (frame.message.ok() &&
            std::ranges::any_of(frame.message->attachments, IsDescriptor)) {
          TINE_RETURN_IF_ERROR(parent_.Send(FrameType::kTaskStarted, frame.id));
        }
        RunTask(frame.id, std::move(frame.message));
      } else {
        ExitIfMailboxIsDamaged(frame.id);
      }
      batch_.messages.clear();
    }
  }

 private:
  void RunTask(uint64_t sequence, absl::StatusOr<Message> call) {
    const Deadline start = Clock::now();
    absl::StatusOr<Message> result =
        call.ok() ? RunCall(*std::move(call), state_) : call.status();
    // If the task called fork, its child returns here too, and must not touch
    // the mailbox.
    if (parent_.fd() < 0) ExitChild(0);
    const absl::Status gpu = FinishGpuWork();
    FlushStandardStreams();
    ExitIfMailboxIsDamaged(sequence + 1);
    if (!gpu.ok()) {
      ExitAfterGpuError(sequence, result.ok() ? gpu : result.status());
    }

    // Large results must not pile up, so their tasks count as slow.
    const bool large = result.ok() && !IsTiny(*result);
    mailbox_.MarkFinished(
        sequence,
        Clock::now() - start + std::chrono::milliseconds(large ? 1 : 0));

    if (result.ok() && !batch_.messages.empty()) {
      const absl::Status sent = batch_.SendResults(parent_, sequence);
      if (sent.ok()) return;
      result = sent;
    }

    // The last result of a packet goes by the socket, which wakes the parent.
    has_unannounced_results_ = parent_.has_frames() && result.ok() && !large &&
                               mailbox_.Post(sequence, result->body);
    if (has_unannounced_results_) return;
    parent_.SendOutcome(FrameType::kTaskResult, FrameType::kTaskError, sequence,
                        result);
  }

  void ExitIfMailboxIsDamaged(uint64_t first_unstarted) {
    if (!mailbox_.damaged()) return;
    parent_.Send(FrameType::kMailboxDamaged, first_unstarted).IgnoreError();
    ExitChild(1);
  }

  // After a CUDA error, every later CUDA call in this process would fail. The
  // pool is told before it gets the task's error, so that it sends no more
  // tasks.
  [[noreturn]] void ExitAfterGpuError(uint64_t sequence,
                                      const absl::Status& error) {
    mailbox_.MarkFinished(sequence, {});
    parent_.Send(FrameType::kGpuFailed, 0).IgnoreError();
    parent_.SendOutcome(FrameType::kTaskResult, FrameType::kTaskError, sequence,
                        error);
    ExitChild(1);
  }

  ParentLink& parent_ = ParentLink::Get();
  BatchItems& batch_ = BatchItems::Get();
  Mailbox& mailbox_;
  std::shared_ptr<void>& state_;
  bool has_unannounced_results_ = false;
};

}  // namespace

absl::Status ServeTasks(int index, std::optional<int> gpu,
                        DescriptorPtr mailbox_file, bool has_setup) {
  PerProcess<Identity>().worker = WorkerInfo{index, gpu};
  TINE_ASSIGN_OR_RETURN(Mailbox mailbox, Mailbox::Open(*mailbox_file));
  mailbox_file = nullptr;
  if (gpu) TINE_RETURN_IF_ERROR(AdoptGpu(*gpu));

  ParentLink& parent = ParentLink::Get();
  std::shared_ptr<void> state;
  if (has_setup) {
    TINE_ASSIGN_OR_RETURN(Message setup, parent.Receive().message);
    TINE_RETURN_IF_ERROR(RunCall(std::move(setup), state).status());
    TINE_RETURN_IF_ERROR(FinishGpuWork());
    FlushStandardStreams();
  }
  TINE_RETURN_IF_ERROR(parent.Send(FrameType::kReady, 0));
  return TaskLoop(mailbox, state).Run();
}

}  // namespace internal

WorkerInfo ThisWorker() {
  return internal::PerProcess<internal::Identity>().worker.value_or(
      WorkerInfo());
}

bool InWorker() {
  return internal::PerProcess<internal::Identity>().worker.has_value();
}

}  // namespace tine
