// The settings of a pool, of one task and of a map, and what a pool reports.

#ifndef TINE_LAUNCHER_POOL_OPTIONS_H_
#define TINE_LAUNCHER_POOL_OPTIONS_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tine/launcher/process/failure.h"

namespace tine {

inline constexpr int kMaxWorkers = 10'000;

struct WorkerExit {
  int index = 0;
  pid_t pid = 0;  // 0 if its process could not be made.
  ExitInfo exit = {};
  // Whether the pool had told it to exit or killed it: to close, to shrink, for
  // `max_tasks_per_worker`, or for a task's timeout or cancellation.
  bool requested = false;
};

struct PoolOptions {
  // 0 means AvailableCpuCount(), or with `gpus` one for each.
  int workers = 0;
  // A worker is replaced after this many tasks. 0 means never.
  int64_t max_tasks_per_worker = 0;
  // Worker i gets gpus[i % gpus.size()] as its current CUDA device.
  std::vector<int> gpus = {};
  // How many more times a task runs if its worker dies under it. A task that
  // returns an error, throws, times out or is cancelled is never run again.
  int retries = 0;
  // How long a task may run before its worker is killed and replaced.
  absl::Duration task_timeout = absl::InfiniteDuration();
  // How many tasks may wait for a worker before Submit blocks. 0 means any
  // number. A map has a bound of its own instead.
  size_t max_queued = 0;
  // How long a worker, or a replacement, may take to start and run its setup
  // before it is killed. That counts as a failed setup.
  absl::Duration setup_timeout = absl::InfiniteDuration();
  // Called once for each worker that has ended, as a future's callback is: on
  // tine's thread for callbacks, and before Close or Stop returns.
  std::function<void(const WorkerExit&)> on_worker_exit = nullptr;
};

struct TaskOptions {
  // In place of the pool's.
  std::optional<absl::Duration> timeout = std::nullopt;
  std::optional<int> retries = std::nullopt;
  // Shown in the report of a crash or a timeout.
  std::string name = {};
  // The index of the one worker that may run it. Such tasks run in order.
  std::optional<int> worker = std::nullopt;
};

struct MapOptions {
  // The most items that are taken from the range but not yet given back as
  // results. 0 means four for each worker, and up to 1,024 for each while the
  // tasks are tiny and quick. For a batched function it means two batches for
  // each worker, and one more.
  size_t max_in_flight = 0;
  TaskOptions task = {};
};

struct BatchingOptions {
  // The most items in one call.
  int max_batch = 16;
  // How long an item may wait for others to join it, although a worker is free.
  absl::Duration max_wait = absl::Milliseconds(1);
  // How many items may wait for a call before Submit blocks. 0 means the pool's
  // `max_queued`. A map has a bound of its own instead.
  size_t max_queued = 0;
};

struct PoolCounters {
  // Now.
  int workers = 0;  // That have finished their setup.
  size_t queued = 0;
  size_t running = 0;  // With the tiny tasks that wait behind a running one.
  // Since the start. Every task ends in one of the first three.
  uint64_t succeeded = 0;
  uint64_t failed = 0;
  uint64_t cancelled = 0;
  uint64_t timed_out = 0;
  uint64_t retried = 0;
  uint64_t workers_started = 0;
  uint64_t workers_crashed = 0;
};

}  // namespace tine

#endif  // TINE_LAUNCHER_POOL_OPTIONS_H_
