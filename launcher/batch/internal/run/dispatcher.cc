#include "tine/launcher/batch/internal/run/dispatcher.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <new>
#include <vector>

#include "absl/time/time.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/run/stage.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal::batch {
namespace {

using Batch = BatchSplitter::Batch;

// How long the workers of a finished job may take to destroy their state.
constexpr absl::Duration kCloseLimit = absl::Seconds(5);
// How long a worker has between SIGTERM and SIGKILL.
constexpr absl::Duration kStopGrace = absl::Seconds(1);
// A scheduler signals a job's processes one by one, so a worker may die this
// long before the parent gets its own signal.
constexpr absl::Duration kSignalSpread = absl::Milliseconds(500);

// Whether a wait on the pool ran out of time. The code and the kind of failure
// would not tell, since a worker's setup may have timed out too.
bool WaitTimedOut(const absl::Status& status) {
  return status.message().starts_with("The pool is still");
}

bool MayBeFromStopSignal(const Failure& failure) {
  // The status is lost if the signal killed the worker's forkserver first.
  const bool status_lost = failure.signal == 0 && failure.exit_code == -1;
  return failure.kind == Failure::Kind::kCrashed &&
         (failure.signal == SIGTERM || failure.signal == SIGINT || status_lost);
}

// `error`, unless it turns out to be the effect of a signal to the whole job.
absl::Status UnlessStopping(const absl::Status& error) {
  const std::optional<Failure> failure = FailureOf(error);
  if (!failure || MayBeFromStopSignal(*failure)) {
    TINE_RETURN_IF_ERROR(AwaitStopSignal(kSignalSpread));
  }
  return error;
}

class Dispatcher {
 public:
  // `stages` is the model's pool, after the preparing one if there is a
  // `preparation`.
  Dispatcher(std::vector<Stage> stages, const Preparation* preparation,
             int64_t batch_size, UntypedWork& work, JobMonitor& monitor)
      : stages_(std::move(stages)),
        preparation_(preparation),
        work_(work),
        monitor_(monitor),
        splitter_(batch_size, Workers()),
        // One batch runs in each worker, and one is ready to follow it.
        max_calls_(2 * static_cast<size_t>(Workers())) {}

  absl::Status Run(ItemRange first) {
    absl::Status outcome = RunAll(first);
    outcome.Update(work_.Flush());
    for (Stage& stage : stages_) {
      if (outcome.ok()) Close(stage);
      stage.RequestStop(kStopGrace).IgnoreError();
    }
    for (Stage& stage : stages_) stage.Stop(kStopGrace).IgnoreError();
    return outcome;
  }

 private:
  int Workers() const {
    int workers = 0;
    for (const Stage& stage : stages_) workers += stage.size();
    return workers;
  }

  size_t Calls() const {
    size_t calls = 0;
    for (const Stage& stage : stages_) calls += stage.calls();
    return calls;
  }

  absl::Status RunAll(ItemRange first) {
    std::vector<pollfd> finished;
    for (const Stage& stage : stages_) {
      TINE_RETURN_IF_ERROR(WaitForSetup(stage));
      TINE_ASSIGN_OR_RETURN(const int descriptor, stage.PollableFd());
      finished.push_back({.fd = descriptor, .events = POLLIN, .revents = 0});
    }
    const auto start = std::chrono::steady_clock::now();
    TINE_RETURN_IF_ERROR(Submit({.items = first}));
    while (true) {
      TINE_RETURN_IF_ERROR(SubmitMore());
      if (Calls() == 0) break;
      TINE_RETURN_IF_ERROR(WaitUntilReadable(finished));
      TINE_RETURN_IF_ERROR(CollectFinished());
      TINE_RETURN_IF_ERROR(work_.Flush());
      TINE_RETURN_IF_ERROR(monitor_.Poll());
    }
    if (preparation_ != nullptr) {
      const auto elapsed = std::chrono::steady_clock::now() - start;
      monitor_.SetBusyShares(
          {.preparing = stages_.front().busy_time() / elapsed,
           .model = stages_.back().busy_time() / elapsed});
    }
    return absl::OkStatus();
  }

  absl::Status WaitForSetup(const Stage& stage) {
    while (true) {
      TINE_RETURN_IF_ERROR(monitor_.Poll());
      const absl::Status ready =
          stage.WaitUntilReady(JobMonitor::kProgressInterval);
      if (ready.ok()) return ready;
      if (!WaitTimedOut(ready)) return UnlessStopping(ready);
    }
  }

  absl::Status SubmitMore() {
    while (Calls() < max_calls_) {
      std::optional<Batch> batch = splitter_.TakeRetry();
      if (!batch) {
        // Failures can come back sooner than results do, so the batches that
        // are running must end before the first items count as all failed.
        const absl::Status failing = monitor_.CheckInitialFailures();
        if (!failing.ok()) return Calls() == 0 ? failing : absl::OkStatus();
        TINE_ASSIGN_OR_RETURN(const ItemRange items,
                              work_.Next(splitter_.batch_size()));
        if (items.empty()) break;
        batch = Batch{.items = items};
      }
      TINE_RETURN_IF_ERROR(Submit(*std::move(batch)));
    }
    return absl::OkStatus();
  }

  absl::Status Submit(Batch batch) {
    std::optional<FutureHandle> call;
    TINE_RETURN_IF_ERROR(work_.BuildCall(batch.items, [&](const Call& built) {
      call = stages_.front().SubmitCall({}, built);
    }));
    return Track(stages_.front(), std::move(batch), std::move(call));
  }

  // Notes a call that was submitted, or gives the error if it was refused.
  static absl::Status Track(Stage& stage, Batch batch,
                            std::optional<FutureHandle> call) {
    if (!call) return absl::InternalError("A job submitted no call");
    // No item is to blame for a pool that takes no tasks.
    if (call->id() == 0) {
      return UnlessStopping(
          Factory::Make<Future<void>>(*std::move(call)).Get());
    }
    stage.Add({std::move(batch), *std::move(call)});
    return absl::OkStatus();
  }

  static absl::Status WaitUntilReadable(std::vector<pollfd>& watched) {
    const auto timeout =
        absl::ToInt64Milliseconds(JobMonitor::kProgressInterval);
    if (poll(watched.data(), watched.size(), static_cast<int>(timeout)) >= 0 ||
        errno == EINTR) {
      return absl::OkStatus();
    }
    return ErrnoError(errno, "wait for the workers");
  }

  absl::Status CollectFinished() {
    int64_t crashes = 0;
    // After one error the other results are still worth keeping.
    absl::Status outcome;
    for (Stage& stage : stages_) {
      // Read first, so that the calls which these crashes ended are taken
      // below.
      crashes += static_cast<int64_t>(stage.counters().workers_crashed);
      for (Stage::Running& ended : stage.TakeEnded()) {
        outcome.Update(&stage == &stages_.back()
                           ? Collect(std::move(ended))
                           : PassToModel(std::move(ended)));
      }
    }
    TINE_RETURN_IF_ERROR(outcome);
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    monitor_.SetCrashedWorkers(crashes);
    return absl::OkStatus();
  }

  absl::Status PassToModel(Stage::Running prepared) {
    std::optional<FutureHandle> call;
    const absl::Status status = preparation_->forward(
        *preparation_, std::move(prepared.call), [&](const Call& built) {
          call = stages_.back().SubmitCall({}, built);
        });
    if (!status.ok()) return OnError(prepared.batch, status);
    return Track(stages_.back(), std::move(prepared.batch), std::move(call));
  }

  absl::Status Collect(Stage::Running ended) {
    bool failed = false;
    TINE_RETURN_IF_ERROR(work_.Deliver(ended.batch.items, std::move(ended.call),
                                       [&](const absl::Status& error) {
                                         failed = true;
                                         return OnError(ended.batch, error);
                                       }));
    if (failed) return absl::OkStatus();
    const int64_t size = splitter_.batch_size();
    splitter_.RecordSuccess(ended.batch);
    if (splitter_.batch_size() < size) {
      monitor_.SetReducedBatchSize(splitter_.batch_size());
    }
    return absl::OkStatus();
  }

  absl::Status OnError(const Batch& batch, const absl::Status& error) {
    const std::optional<Failure> failure = FailureOf(error);
    TINE_RETURN_IF_ERROR(failure && MayBeFromStopSignal(*failure)
                             ? AwaitStopSignal(kSignalSpread)
                             : CheckStopSignal());
    // A pool that cannot replace its workers fails every task.
    for (const Stage& stage : stages_) {
      const absl::Status health = stage.WaitUntilReady(absl::ZeroDuration());
      if (!health.ok() && !WaitTimedOut(health)) return UnlessStopping(health);
    }
    if (failure) monitor_.AddLostCall(error, batch.items.size());
    if (splitter_.SplitFailed(batch)) return absl::OkStatus();
    return work_.OnFailure(batch.items.begin, error);
  }

  // Every item has ended, so nothing that a worker does now can fail the job.
  void Close(Stage& stage) {
    constexpr absl::Duration kStep = JobMonitor::kProgressInterval;
    for (absl::Duration waited; waited < kCloseLimit; waited += kStep) {
      if (StopSignal() != 0 || !WaitTimedOut(stage.Close(kStep))) return;
    }
    monitor_.Log("A worker did not exit after its last batch, and is stopped");
  }

  std::vector<Stage> stages_;
  const Preparation* preparation_;
  UntypedWork& work_;
  JobMonitor& monitor_;
  BatchSplitter splitter_;
  size_t max_calls_;
};

int64_t WantedWorkers(const PoolOptions& options) {
  if (options.workers > 0) return options.workers;
  return options.gpus.empty() ? AvailableCpuCount() : std::ssize(options.gpus);
}

}  // namespace

absl::Status RunBatches(const Context& context, const BatchOptions& options,
                        const Call& setup, UntypedWork& work,
                        JobMonitor& monitor,
                        const Preparation* preparation) try {
  std::vector<std::pair<PoolOptions, const Call*>> pools;
  if (preparation != nullptr) {
    pools.emplace_back(options.preparing_pool, &preparation->setup);
  }
  pools.emplace_back(options.pool, &setup);
  int64_t batch_size = options.batch_size;
  for (auto& [pool, ignored] : pools) {
    int64_t workers = WantedWorkers(pool);
    if (const int64_t count = work.ItemCount().value_or(0); count > 0) {
      workers = std::min(workers, count);
      batch_size = std::min(batch_size, (count + workers - 1) / workers);
    }
    pool.workers = static_cast<int>(workers);
    // The dispatcher bounds the queue itself, and must never block in Submit.
    pool.max_queued = 0;
  }
  TINE_ASSIGN_OR_RETURN(const ItemRange first, work.Next(batch_size));
  TINE_RETURN_IF_ERROR(work.Flush());
  monitor.StartClock();
  TINE_RETURN_IF_ERROR(monitor.Poll());
  if (first.empty()) return absl::OkStatus();

  std::vector<Stage> stages;
  for (const auto& [pool, pool_setup] : pools) {
    TINE_ASSIGN_OR_RETURN(PoolHandle handle,
                          StartPool(context, pool, pool_setup));
    stages.emplace_back(std::move(handle));
  }
  return Dispatcher(std::move(stages), preparation, batch_size, work, monitor)
      .Run(first);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal::batch
