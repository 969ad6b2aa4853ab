#include "tine/core/cuda/internal/sharing/sweeper.h"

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

using Sweep = bool (*)();

class Sweeper {
 public:
  void Add(Sweep sweep) {
    const std::lock_guard lock(mutex_);
    if (!started_) {
      started_ = StartServiceThread("tine-cuda", [this] { Run(); }).ok();
      // The driver is torn down at exit, and must not be in use then.
      if (started_) std::atexit([] { PerProcess<Sweeper>().Stop(); });
    }
    if (sweeps_.insert(sweep).second) wanted_.notify_one();
  }

 private:
  void Run() {
    while (true) {
      {
        std::unique_lock lock(mutex_);
        wanted_.wait(lock, [this] { return !sweeps_.empty(); });
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const std::lock_guard sweeping(sweeping_);
      for (const Sweep sweep : TakeAll()) {
        if (!stopped_ && sweep()) Add(sweep);
      }
    }
  }

  std::set<Sweep> TakeAll() {
    const std::lock_guard lock(mutex_);
    return std::exchange(sweeps_, {});
  }

  void Stop() {
    const std::lock_guard sweeping(sweeping_);
    stopped_ = true;
  }

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::set<Sweep> sweeps_;
  bool started_ = false;

  std::mutex sweeping_;
  bool stopped_ = false;
};

}  // namespace

void KeepSweeping(bool (*sweep)()) { PerProcess<Sweeper>().Add(sweep); }

}  // namespace tine::internal
