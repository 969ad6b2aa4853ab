#include "tine/core/os/internal/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/thread.h"

namespace tine::internal {
namespace {

// A loop is cut into several pieces for each thread, so that a thread that
// wakes late does not hold up the others.
constexpr int64_t kPiecesPerThread = 4;

int ReadThreadCount() {
  for (const char* name : {"TINE_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    // OpenMP takes a list, with a count for each level of nesting.
    const std::string_view text = value;
    int count = 0;
    if (absl::SimpleAtoi(text.substr(0, text.find(',')), &count) && count > 0) {
      return count;
    }
  }
  return AvailableCpuCount();
}

// One call of ParallelFor, on its caller's stack.
struct Loop {
  // The first index of a piece. Sizes differ by at most one.
  int64_t Start(int64_t piece) const {
    return piece * (count / pieces) + std::min(piece, count % pieces);
  }

  absl::FunctionRef<void(int64_t, int64_t)> body;
  int64_t count = 0;
  int64_t pieces = 0;
  int64_t claimed = 0;
  int64_t finished = 0;
  std::condition_variable all_finished = {};
};

class ThreadPool {
 public:
  int size() {
    // The count is read here because that reads files, and the constructor runs
    // under the fork lock, where nothing may block.
    if (size_ == 0) {
      int unset = 0;
      size_.compare_exchange_strong(
          unset, std::min(ReadThreadCount(), kMaxComputeThreads));
    }
    return size_;
  }

  // The caller waits only for pieces that are running, so loops may nest. It
  // throws std::bad_alloc only before any piece has begun.
  void Run(Loop& loop) {
    const int64_t helpers = std::min<int64_t>(size(), loop.pieces) - 1;
    std::unique_lock lock(mutex_);
    while (started_ < helpers &&
           StartServiceThread("tine-compute", [this] { Serve(); }).ok()) {
      ++started_;
    }
    open_.push_back(&loop);
    for (int64_t i = 0; i < helpers; ++i) opened_.notify_one();
    while (loop.claimed < loop.pieces) RunPiece(loop, lock);
    loop.all_finished.wait(lock, [&] { return loop.finished == loop.pieces; });
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      opened_.wait(lock, [this] { return !open_.empty(); });
      RunPiece(*open_.front(), lock);
    }
  }

  void RunPiece(Loop& loop, std::unique_lock<std::mutex>& lock) noexcept {
    const int64_t piece = loop.claimed++;
    if (loop.claimed == loop.pieces) std::erase(open_, &loop);
    lock.unlock();
    loop.body(loop.Start(piece), loop.Start(piece + 1));
    lock.lock();
    if (++loop.finished == loop.pieces) loop.all_finished.notify_one();
  }

  std::atomic<int> size_{0};
  std::mutex mutex_;
  std::condition_variable opened_;
  std::vector<Loop*> open_;  // Those with unclaimed pieces.
  int started_ = 0;
};

}  // namespace

int ComputeThreadCount() { return PerProcess<ThreadPool>().size(); }

void ParallelFor(int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t)> body) noexcept {
  if (count <= 0) return;
  const int64_t worthwhile = count / std::max<int64_t>(grain, 1);
  // Other threads use this one's stack, so it must not be unwound.
  const DeferCancellation defer;
  try {
    if (worthwhile >= 2 && ComputeThreadCount() > 1) {
      auto& pool = PerProcess<ThreadPool>();
      Loop loop{.body = body,
                .count = count,
                .pieces = std::min(worthwhile, pool.size() * kPiecesPerThread)};
      return pool.Run(loop);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The caller does it all.
  }
  body(0, count);
}

}  // namespace tine::internal
