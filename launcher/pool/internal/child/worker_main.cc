#include "tine/launcher/pool/internal/child/worker_main.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tine/core/cuda/internal/worker.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/trace/worker_log.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/pool/internal/child/batch_items.h"
#include "tine/launcher/pool/internal/child/item_caller.h"
#include "tine/launcher/pool/internal/child/pool_link.h"
#include "tine/launcher/pool/internal/kept_storages.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/internal/run_body.h"
#include "tine/launcher/pool/this_worker.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/launcher/process/internal/child/stop_state.h"
#include "tine/launcher/process/internal/surroundings/memory_limit.h"

namespace tine {
namespace internal {
namespace {

struct Identity {
  std::optional<WorkerInfo> worker;
};

// What a result adds to its task's time, by which the pool sizes its packets.
// Large results must not pile up, and a packet's tiny ones must fit the ring.
constexpr std::chrono::nanoseconds kWeightOfAByte(25);
std::chrono::nanoseconds WeightOf(const absl::StatusOr<Message>& result) {
  if (!result.ok()) return std::chrono::microseconds(2);
  if (!IsTiny(*result)) return std::chrono::milliseconds(1);
  return result->body.size() * kWeightOfAByte;
}

// A template, since even a branch shows in the time of a map's tiny items.
template <bool kTraced>
class TaskLoop {
 public:
  TaskLoop(Mailbox& mailbox, std::shared_ptr<void>& state, WorkerLog* log)
      : mailbox_(mailbox), pool_(mailbox), state_(state), log_(log) {}

  absl::Status Run() {
    while (true) {
      std::optional<Frame> frame = pool_.Receive();
      if (!frame) ExitBecauseMailboxIsDamaged(first_unstarted_);
      if (frame->type == FrameType::kNoMoreTasks) return absl::OkStatus();
      if (frame->type == FrameType::kTask) {
        TINE_RETURN_IF_ERROR(OnTask(frame->id, std::move(frame->message)));
        batch_.messages.clear();
      } else if (frame->type == FrameType::kRun) {
        OnRun(frame->id, frame->message);
      } else if (frame->type == FrameType::kBatchItem) {
        batch_.messages.push_back(std::move(frame->message));
      } else if (frame->type == FrameType::kDropStorages) {
        kept_.Clear();
        parent_.SendSign(FrameType::kStoragesDropped, 0);
      }
    }
  }

 private:
  absl::Status OnTask(uint64_t sequence, absl::StatusOr<Message> call) {
    if (absl::Status restored =
            call.ok() ? kept_.Restore(*call) : call.status();
        !restored.ok()) {
      kept_.Clear();
      call = std::move(restored);
    }
    if (!Claim(sequence)) return absl::OkStatus();
    if (call.ok() && std::ranges::any_of(call->attachments, IsDescriptor)) {
      TINE_RETURN_IF_ERROR(parent_.Send(FrameType::kTaskStarted, sequence));
    }
    const Deadline start = Clock::now();
    absl::StatusOr<Message> result =
        call.ok() ? RunCall(*std::move(call), state_) : call.status();
    Finish(sequence, result.status());
    mailbox_.NoteTaskTime(Clock::now() - start + WeightOf(result));

    // All of a batch goes by the socket, so that its end comes after its items.
    const bool is_batch = !batch_.messages.empty();
    if (is_batch && result.ok()) {
      absl::Status sent = batch_.SendResults(parent_, sequence);
      if (sent.ok()) return sent;
      result = std::move(sent);
    }
    if (is_batch || !pool_.Post(sequence, result)) Send(sequence, result);
    return absl::OkStatus();
  }

  void OnRun(const uint64_t first, const absl::StatusOr<Message>& run) {
    kept_.Clear();
    mailbox_.NoteCpu();
    // Without the body there is no telling how many items to fail.
    if (!run.ok()) ExitOutOfMemory(parent_.fd());
    std::string_view parts = run->body;
    ItemCaller caller(TakeRunPart(parts), state_);
    const Deadline start = Clock::now();
    std::chrono::nanoseconds weight(0);
    // The pool reads the ring first, so a result that follows one in the socket
    // goes by the socket too.
    bool posts = true;
    uint64_t sequence = first;
    for (std::string_view arguments = TakeRunPart(parts);
         !arguments.empty() && Claim(sequence);
         arguments = TakeRunPart(parts), ++sequence) {
      const absl::Status status = caller.Call(arguments);
      Finish(sequence, status, parts.empty());
      if (const std::optional<std::string_view> flat = caller.flat_result();
          posts && status.ok() && flat &&
          pool_.Post({sequence, false, *flat})) {
        weight += flat->size() * kWeightOfAByte;
        continue;
      }
      const absl::StatusOr<Message> result =
          status.ok() ? caller.TakeResult() : status;
      weight += WeightOf(result);
      posts = posts && pool_.Post(sequence, result);
      if (!posts) Send(sequence, result);
    }
    if (const auto count = static_cast<int64_t>(sequence - first); count > 0) {
      mailbox_.NoteTaskTime((Clock::now() - start + weight) / count);
    }
  }

  bool Claim(uint64_t sequence) {
    if (mailbox_.Claim(sequence)) {
      first_unstarted_ = sequence + 1;
      if constexpr (kTraced) log_->BeginTask(sequence);
      return true;
    }
    if (mailbox_.damaged()) ExitBecauseMailboxIsDamaged(sequence);
    return false;
  }

  // Call this as soon as a task's function has returned. `is_last` is false if
  // more items of its run follow.
  void Finish(uint64_t sequence, const absl::Status& status,
              bool is_last = true) {
    // If the task called fork, its child returns here too, and must not touch
    // the mailbox.
    if (parent_.fd() < 0) ExitChild(0);
    const absl::Status gpu = FinishGpuWork();
    if (is_last || StandardStreamsHaveOutput()) FlushStandardStreams();
    if constexpr (kTraced) log_->EndTask(status.ok() && gpu.ok());
    if (mailbox_.damaged()) ExitBecauseMailboxIsDamaged(sequence + 1);
    mailbox_.MarkFinished(sequence);
    if (!gpu.ok()) ExitAfterGpuError(sequence, status.ok() ? gpu : status);
  }

  void Send(uint64_t sequence, const absl::StatusOr<Message>& result) {
    parent_.SendOutcome(FrameType::kTaskResult, FrameType::kTaskError, sequence,
                        result);
  }

  [[noreturn]] void ExitBecauseMailboxIsDamaged(uint64_t first_unstarted) {
    parent_.Send(FrameType::kMailboxDamaged, first_unstarted).IgnoreError();
    ExitChild(1);
  }

  // After a CUDA error, every later CUDA call in this process would fail. The
  // pool is told before it gets the task's error, so that it sends no more
  // tasks.
  [[noreturn]] void ExitAfterGpuError(uint64_t sequence,
                                      const absl::Status& error) {
    parent_.Send(FrameType::kGpuFailed, 0).IgnoreError();
    Send(sequence, error);
    ExitChild(1);
  }

  ParentLink& parent_ = ParentLink::Get();
  BatchItems& batch_ = BatchItems::Get();
  Mailbox& mailbox_;
  PoolLink pool_;
  std::shared_ptr<void>& state_;
  WorkerLog* const log_;
  KeptStorages kept_;
  uint64_t first_unstarted_ = 0;
};

}  // namespace

absl::Status ServeTasks(int index, std::optional<int> gpu,
                        DescriptorPtr mailbox_file, bool has_setup,
                        DescriptorPtr log_file) {
  PerProcess<Identity>().worker = WorkerInfo{index, gpu};
  TINE_ASSIGN_OR_RETURN(Mailbox mailbox, Mailbox::Open(*mailbox_file));
  mailbox_file = nullptr;
  ShowStopHandlingIn(&mailbox.stop_handling_flag());
  const absl::Cleanup before_unmapping = [] { ShowStopHandlingIn(nullptr); };
  std::optional<WorkerLog> log;
  if (log_file != nullptr) {
    TINE_ASSIGN_OR_RETURN(WorkerLog opened, WorkerLog::Open(*log_file));
    log_file = nullptr;
    log.emplace(std::move(opened)).NoteStarted();
  }
  if (gpu) TINE_RETURN_IF_ERROR(AdoptGpu(*gpu));

  ParentLink& parent = ParentLink::Get();
  std::shared_ptr<void> state;
  if (has_setup) {
    TINE_RETURN_IF_ERROR(LiftMemoryLimit());
    TINE_ASSIGN_OR_RETURN(Message setup, parent.Receive().message);
    TINE_RETURN_IF_ERROR(RestartMemoryLimit());
    TINE_RETURN_IF_ERROR(RunCall(std::move(setup), state).status());
    TINE_RETURN_IF_ERROR(FinishGpuWork());
    FlushStandardStreams();
  }
  if (log) log->NoteReady();
  TINE_RETURN_IF_ERROR(parent.Send(FrameType::kReady, 0));
  if (log) return TaskLoop<true>(mailbox, state, &*log).Run();
  return TaskLoop<false>(mailbox, state, nullptr).Run();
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
