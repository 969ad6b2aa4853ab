#include "tine/core/cuda/internal/sharing/sender_event.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Set in an event's entry of Peer::SharedState::fired when its next recording
// will never fire, since a kernel has failed. Without it, receivers would wait
// for ever.
constexpr uint64_t kFailed = uint64_t{1} << 63;

// This process's events. None is ever destroyed, since a peer may have it open.
class EventPool {
 public:
  absl::StatusOr<SenderEvent> Record(const Gpu& gpu, const PeerPtr& self) {
    const std::lock_guard lock(mutex_);
    self_ = self;
    size_t index = 0;
    while (index < slots_.size() &&
           (slots_[index].gpu != &gpu || !HasFired(index))) {
      ++index;
    }
    if (index == slots_.size() && !Grow(gpu)) return SenderEvent{};
    Slot& slot = slots_[index];
    TINE_RETURN_IF_ERROR(CudaStatus(
        driver().EventRecord(slot.event, gpu.stream()), "send a GPU tensor"));
    return SenderEvent{slot.handle, index, ++slot.recordings};
  }

  bool Publish() {
    const std::lock_guard lock(mutex_);
    bool pending = false;
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (!HasFired(index) && self_->state().fired[index] < kFailed) {
        pending = true;
      }
    }
    return pending;
  }

  CUevent EventAt(size_t index) {
    const std::lock_guard lock(mutex_);
    return index < slots_.size() ? slots_[index].event : nullptr;
  }

 private:
  struct Slot {
    const Gpu* gpu = nullptr;
    CUevent event = nullptr;
    CUipcEventHandle handle = {};
    uint64_t recordings = 0;
  };

  bool HasFired(size_t index) {
    const Slot& slot = slots_[index];
    std::atomic<uint64_t>& fired = self_->state().fired[index];
    if (fired.load() == slot.recordings) return true;
    const GpuScope scope(*slot.gpu);
    const CUresult result = driver().EventQuery(slot.event);
    if (result == CUDA_SUCCESS) {
      fired.store(slot.recordings);
    } else if (result != CUDA_ERROR_NOT_READY) {
      fired |= kFailed;
    }
    return result == CUDA_SUCCESS;
  }

  bool Grow(const Gpu& gpu) {
    Slot slot{.gpu = &gpu};
    if (slots_.size() == kMostSharedEvents ||
        driver().EventCreate(&slot.event,
                             CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING) !=
            CUDA_SUCCESS) {
      return false;
    }
    if (driver().IpcGetEventHandle(&slot.handle, slot.event) != CUDA_SUCCESS) {
      driver().EventDestroy(slot.event);
      return false;
    }
    slots_.push_back(slot);
    return true;
  }

  std::mutex mutex_;
  PeerPtr self_;
  std::vector<Slot> slots_;
};

using SharedEvent = std::shared_ptr<CUevent_st>;

// Other processes' events, kept open while those processes live.
class OpenEvents {
 public:
  absl::StatusOr<SharedEvent> Open(const Gpu& gpu, const PeerPtr& sender,
                                   const SenderEvent& recorded) {
    const std::lock_guard lock(mutex_);
    SharedEvent& known = by_sender_[sender][recorded.slot];
    KeepPolling([] { return PerProcess<OpenEvents>().DropStale(); });
    if (known) return known;
    CUevent event = nullptr;
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().IpcOpenEventHandle(&event, recorded.event),
                   "open the sender's event"));
    known = SharedEvent(event, [&gpu](CUevent opened) {
      const GpuScope scope(gpu);
      driver().EventDestroy(opened);
    });
    return known;
  }

 private:
  bool DropStale() {
    const std::lock_guard lock(mutex_);
    std::erase_if(by_sender_,
                  [](const auto& entry) { return !entry.first->IsAlive(); });
    return !by_sender_.empty();
  }

  std::mutex mutex_;
  std::map<PeerPtr, std::map<uint64_t, SharedEvent>> by_sender_;
};

absl::StatusOr<bool> QueryEvent(const Gpu& gpu, const PeerPtr& sender,
                                const SenderEvent& recorded) {
  SharedEvent opened;
  // A process cannot open its own event.
  if (!sender->is_self()) {
    TINE_ASSIGN_OR_RETURN(opened,
                          PerProcess<OpenEvents>().Open(gpu, sender, recorded));
  }
  const CUresult result = driver().EventQuery(
      opened ? opened.get() : PerProcess<EventPool>().EventAt(recorded.slot));
  if (result == CUDA_ERROR_NOT_READY) return false;
  TINE_RETURN_IF_ERROR(CudaStatus(result, "wait for the sender's GPU work"));
  return true;
}

// Updates Peer::SharedState::fired. Returns whether any event is still pending.
bool PublishFiredEvents() { return PerProcess<EventPool>().Publish(); }

}  // namespace

absl::StatusOr<SenderEvent> RecordSenderEvent(const Gpu& gpu,
                                              const PeerPtr& self) {
  const GpuScope scope(gpu);
  TINE_ASSIGN_OR_RETURN(const SenderEvent recorded,
                        PerProcess<EventPool>().Record(gpu, self));
  if (recorded.recording == 0) {
    TINE_RETURN_IF_ERROR(CudaStatus(driver().StreamSynchronize(gpu.stream()),
                                    "send a GPU tensor"));
  }
  KeepPolling(&PublishFiredEvents);
  return recorded;
}

absl::Status WaitForSenderEvent(const Gpu& gpu, const PeerPtr& sender,
                                const SenderEvent& recorded) {
  if (recorded.slot >= kMostSharedEvents) {
    return absl::DataLossError("A message holds a malformed GPU handle");
  }
  // The sender updates this entry before it records the event again, or exits.
  const std::atomic<uint64_t>& published = sender->state().fired[recorded.slot];
  const auto known_fired = [&] {
    return (published & ~kFailed) >= recorded.recording;
  };
  const GpuScope scope(gpu);
  const auto start = std::chrono::steady_clock::now();
  while (!known_fired() && published < kFailed && sender->IsAlive()) {
    const absl::StatusOr<bool> fired = QueryEvent(gpu, sender, recorded);
    // The query's answer cannot be trusted if the sender has died meanwhile.
    if (!sender->IsAlive()) break;
    if (!fired.ok() || *fired) return fired.status();
    // Pausing for an eighth of the time so far lengthens the wait by at most
    // about that much.
    const auto pause = (std::chrono::steady_clock::now() - start) / 8;
    if (pause < std::chrono::microseconds(50)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(
          pause, std::chrono::milliseconds(1)));
    }
  }
  if (known_fired()) return absl::OkStatus();
  if (published >= kFailed) {
    return absl::AbortedError(absl::StrCat(
        "A kernel failed in process ", sender->state().pid,
        " before its work on the GPU tensor that it sent was known to be "
        "done. Find the fault with compute-sanitizer"));
  }
  return absl::AbortedError(absl::StrCat(
      "Process ", sender->state().pid,
      " sent a GPU tensor and ended before its work on it was known to be "
      "done. A sender that may be killed can call cuda::Synchronize after "
      "sending"));
}

absl::Status SynchronizeGpu(const Gpu& gpu) {
  const GpuScope scope(gpu);
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().CtxSynchronize(), "finish the GPU's work"));
  PublishFiredEvents();
  return absl::OkStatus();
}

absl::Status SynchronizeStream(const Gpu& gpu, CUstream stream) {
  const GpuScope scope(gpu);
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().StreamSynchronize(stream), "finish a stream's work"));
  PublishFiredEvents();
  return absl::OkStatus();
}

}  // namespace tine::internal
