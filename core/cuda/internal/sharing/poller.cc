#include "tine/core/cuda/internal/sharing/poller.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

#include "tine/core/cuda/internal/driver/driver.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/thread.h"

namespace tine::internal {
namespace {

using Poll = bool (*)();

// Has room for all of tine's polls, so that adding one allocates nothing. Those
// that are not null come first.
using Polls = std::array<Poll, 8>;

// A poll may run a user's deleter, whose cudaFree would otherwise break a graph
// capture on another thread.
void RelaxCaptureMode() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (DriverHasStarted()) driver().ThreadExchangeStreamCaptureMode(&mode);
}

class Poller {
 public:
  void Add(Poll poll) {
    const std::lock_guard lock(mutex_);
    if (!started_) Start();
    // The driver is torn down at exit, and must not be in use then. Handlers
    // run last to first, so this one must be added after the driver's.
    if (started_ && !stops_before_driver_ && DriverHasStarted()) {
      stops_before_driver_ = true;
      std::atexit([] { PerProcess<Poller>().Stop(); });
    }
    Poll& place = *std::ranges::find_if(
        polls_, [&](Poll other) { return other == poll || other == nullptr; });
    if (std::exchange(place, poll) == nullptr) wanted_.notify_one();
  }

 private:
  void Start() {
    try {
      started_ = StartServiceThread("tine-cuda", [this] { Run(); }).ok();
    } catch (const std::bad_alloc&) {
      started_ = false;
    }
  }

  void Run() {
    while (true) {
      {
        std::unique_lock lock(mutex_);
        wanted_.wait(lock, [this] { return polls_[0] != nullptr; });
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const std::lock_guard running(running_);
      if (!stopped_) RelaxCaptureMode();
      for (const Poll poll : TakeAll()) {
        if (poll != nullptr && !stopped_ && WantsMore(poll)) Add(poll);
      }
    }
  }

  static bool WantsMore(Poll poll) {
    try {
      return poll();
    } catch (const std::bad_alloc&) {
      return true;
    }
  }

  Polls TakeAll() {
    const std::lock_guard lock(mutex_);
    return std::exchange(polls_, {});
  }

  void Stop() {
    const std::lock_guard running(running_);
    stopped_ = true;
  }

  std::mutex mutex_;
  std::condition_variable wanted_;
  Polls polls_ = {};
  bool started_ = false;
  bool stops_before_driver_ = false;

  std::mutex running_;
  bool stopped_ = false;
};

}  // namespace

void KeepPolling(bool (*poll)()) try {
  PerProcess<Poller>().Add(poll);
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace tine::internal
