#include "tine/core/cuda/internal/sharing/sender_event.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/sharing/ledger.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

using Clock = std::chrono::steady_clock;

// A receiver looks this often at whether its sender is stopped, and gives up
// when it has been so that many times in a row.
constexpr auto kStopCheckPeriod = std::chrono::milliseconds(100);
constexpr int kMostStopChecks = 50;

// This process's events. Each is an entry in its Peer's page, which the GPU
// writes, and a CUDA event behind that write, which tells if a kernel has
// failed and so the write will never come.
class EventPool {
 public:
  // Needs the GPU's context. The result is empty if no event is available.
  absl::StatusOr<SenderEvent> Record(const Gpu& gpu, const PeerPtr& self) {
    const CUdeviceptr entries = EntriesOn(gpu, *self);
    if (entries == 0) return SenderEvent{};
    const std::lock_guard lock(mutex_);
    self_ = self;
    size_t index = 0;
    while (index < slots_.size() &&
           (slots_[index].gpu != &gpu || IsPending(index))) {
      ++index;
    }
    if (index == slots_.size() && !Grow(gpu)) return SenderEvent{};
    Slot& slot = slots_[index];
    if (driver().StreamWriteValue64(
            gpu.stream(), entries + index * sizeof(uint64_t),
            slot.recordings + 1,
            CU_STREAM_WRITE_VALUE_DEFAULT) != CUDA_SUCCESS) {
      return SenderEvent{};
    }
    ++slot.recordings;
    TINE_RETURN_IF_ERROR(CudaStatus(
        driver().EventRecord(slot.event, gpu.stream()), "send a GPU tensor"));
    return SenderEvent{index, slot.recordings};
  }

  // Tells receivers if a kernel has failed. Returns whether one still may.
  bool Watch() {
    const std::lock_guard lock(mutex_);
    bool pending = false;
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (!IsPending(index)) continue;
      const GpuScope scope(*slots_[index].gpu);
      if (IsStickyError(driver().EventQuery(slots_[index].event))) {
        self_->state().failed[index] = 1;
      } else {
        pending = true;
      }
    }
    return pending;
  }

 private:
  struct Slot {
    const Gpu* gpu = nullptr;
    CUevent event = nullptr;
    uint64_t recordings = 0;
  };

  // The GPU's address for Peer::SharedState::fired, or 0 if it has none.
  CUdeviceptr EntriesOn(const Gpu& gpu, const Peer& self) {
    const std::lock_guard lock(registering_);
    const auto [known, is_new] = entries_.try_emplace(&gpu, 0);
    if (!is_new) return known->second;
    auto& fired = self.state().fired;
    registered_ = registered_ ||
                  driver().MemHostRegister(&fired, sizeof fired,
                                           CU_MEMHOSTREGISTER_PORTABLE |
                                               CU_MEMHOSTREGISTER_DEVICEMAP) ==
                      CUDA_SUCCESS;
    if (!registered_ || driver().MemHostGetDevicePointer(&known->second, &fired,
                                                         0) != CUDA_SUCCESS) {
      known->second = 0;
    }
    return known->second;
  }

  bool IsPending(size_t index) const {
    return self_->state().fired[index] != slots_[index].recordings;
  }

  bool Grow(const Gpu& gpu) {
    if (slots_.size() == kMostSenderEvents) return false;
    if (driver().EventCreate(&slots_.emplace_back(&gpu).event,
                             CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) {
      return true;
    }
    slots_.pop_back();
    return false;
  }

  // Apart from `mutex_`, since registering may wait for the GPU.
  std::mutex registering_;
  bool registered_ = false;
  std::map<const Gpu*, CUdeviceptr> entries_;

  std::mutex mutex_;
  PeerPtr self_;
  std::vector<Slot> slots_;
};

// Pausing for an eighth of the time so far lengthens a wait by at most about
// that much.
void Pause(Clock::duration waited) {
  if (waited < std::chrono::microseconds(400)) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(
        std::min<Clock::duration>(waited / 8, std::chrono::milliseconds(1)));
  }
}

}  // namespace

absl::StatusOr<SenderEvent> RecordSenderEvent(const Gpu& gpu,
                                              const PeerPtr& self) {
  constexpr char kAction[] = "send a GPU tensor";
  const GpuScope scope(gpu);
  if (const CUresult idle = driver().StreamQuery(gpu.stream());
      idle != CUDA_ERROR_NOT_READY) {
    TINE_RETURN_IF_ERROR(CudaStatus(idle, kAction));
    return SenderEvent{};
  }
  TINE_ASSIGN_OR_RETURN(const SenderEvent recorded,
                        PerProcess<EventPool>().Record(gpu, self));
  if (recorded.recording == 0) {
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().StreamSynchronize(gpu.stream()), kAction));
  } else {
    KeepPolling([] { return PerProcess<EventPool>().Watch(); });
  }
  return recorded;
}

absl::Status WaitForSenderEvent(const Peer& sender,
                                const SenderEvent& recorded) {
  if (recorded.slot >= kMostSenderEvents) return MalformedGpuHandle();
  const Peer::SharedState& state = sender.state();
  const auto fired = [&] {
    return state.fired[recorded.slot] >= recorded.recording;
  };
  const auto failed = [&] { return state.failed[recorded.slot] != 0; };
  const Clock::time_point start = Clock::now();
  Clock::time_point checked = start;
  int stop_checks = 0;
  while (!fired() && !failed() && stop_checks < kMostStopChecks &&
         sender.IsAlive()) {
    const Clock::time_point now = Clock::now();
    if (now - checked >= kStopCheckPeriod) {
      checked = now;
      stop_checks = sender.IsStopped() ? stop_checks + 1 : 0;
    }
    Pause(now - start);
  }
  if (fired()) return absl::OkStatus();
  if (failed()) {
    return absl::AbortedError(absl::StrCat(
        "A kernel failed in process ", state.pid,
        " before its work on the GPU tensor that it sent was known to be "
        "done. Find the fault with compute-sanitizer"));
  }
  return absl::AbortedError(absl::StrCat(
      "Process ", state.pid, " sent a GPU tensor and ",
      stop_checks == kMostStopChecks ? "has been stopped for five seconds"
                                     : "ended",
      " before its work on it was known to be done. A sender that may be "
      "killed or stopped can call cuda::Synchronize after sending"));
}

}  // namespace tine::internal
