#include "tine/core/cuda/internal/sharing/poller.h"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/thread.h"

namespace tine::internal {
namespace {

using Poll = bool (*)();

class Poller {
 public:
  void Add(Poll poll) {
    const std::lock_guard lock(mutex_);
    if (!started_) {
      started_ = StartServiceThread("tine-cuda", [this] { Run(); }).ok();
      // The driver is torn down at exit, and must not be in use then.
      if (started_) std::atexit([] { PerProcess<Poller>().Stop(); });
    }
    if (polls_.insert(poll).second) wanted_.notify_one();
  }

 private:
  void Run() {
    while (true) {
      {
        std::unique_lock lock(mutex_);
        wanted_.wait(lock, [this] { return !polls_.empty(); });
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const std::lock_guard running(running_);
      for (const Poll poll : TakeAll()) {
        if (!stopped_ && poll()) Add(poll);
      }
    }
  }

  std::set<Poll> TakeAll() {
    const std::lock_guard lock(mutex_);
    return std::exchange(polls_, {});
  }

  void Stop() {
    const std::lock_guard running(running_);
    stopped_ = true;
  }

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::set<Poll> polls_;
  bool started_ = false;

  std::mutex running_;
  bool stopped_ = false;
};

}  // namespace

void KeepPolling(bool (*poll)()) { PerProcess<Poller>().Add(poll); }

}  // namespace tine::internal
