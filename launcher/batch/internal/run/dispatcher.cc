#include "tine/launcher/batch/internal/run/dispatcher.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <map>

#include "absl/time/time.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/status.h"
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

// A pool that takes a call whose types are already erased.
class UntypedPool : public PoolHandle {
 public:
  explicit UntypedPool(PoolHandle handle) : PoolHandle(std::move(handle)) {}
  using PoolHandle::SubmitCall;
};

// Whether a wait on the pool ran out of time. The code alone would not tell,
// since a setup function may return kDeadlineExceeded too.
bool WaitTimedOut(const absl::Status& status) {
  return FailureOf(status).value_or(Failure()).kind == Failure::Kind::kTimedOut;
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
  Dispatcher(PoolHandle pool, int64_t batch_size, UntypedWork& work,
             JobMonitor& monitor)
      : pool_(std::move(pool)),
        work_(work),
        monitor_(monitor),
        splitter_(batch_size, pool_.size()),
        // One batch runs in each worker, and one is ready to follow it.
        max_running_(2 * static_cast<size_t>(pool_.size())) {}

  absl::Status Run(ItemRange first) {
    absl::Status outcome = RunAll(first);
    outcome.Update(work_.Flush());
    if (outcome.ok()) ClosePool();
    pool_.Stop(kStopGrace).IgnoreError();
    return outcome;
  }

 private:
  struct Running {
    Batch batch;
    FutureHandle call;
  };

  absl::Status RunAll(ItemRange first) {
    TINE_RETURN_IF_ERROR(WaitForSetup());
    TINE_ASSIGN_OR_RETURN(const int finished, pool_.PollableFd());
    TINE_RETURN_IF_ERROR(Submit({.items = first}));
    while (true) {
      TINE_RETURN_IF_ERROR(SubmitMore());
      if (running_.empty()) return absl::OkStatus();
      TINE_RETURN_IF_ERROR(WaitUntilReadable(finished));
      TINE_RETURN_IF_ERROR(CollectFinished());
      TINE_RETURN_IF_ERROR(work_.Flush());
      TINE_RETURN_IF_ERROR(monitor_.Poll());
    }
  }

  absl::Status WaitForSetup() {
    while (true) {
      TINE_RETURN_IF_ERROR(monitor_.Poll());
      const absl::Status ready =
          pool_.WaitUntilReady(JobMonitor::kProgressInterval);
      if (ready.ok()) return ready;
      if (!WaitTimedOut(ready)) return UnlessStopping(ready);
    }
  }

  absl::Status SubmitMore() {
    while (running_.size() < max_running_) {
      std::optional<Batch> batch = splitter_.TakeRetry();
      if (!batch) {
        // Failures can come back sooner than results do, so the batches that
        // are running must end before the first items count as all failed.
        const absl::Status failing = monitor_.CheckInitialFailures();
        if (!failing.ok()) return running_.empty() ? failing : absl::OkStatus();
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
      call = pool_.SubmitCall({}, built);
    }));
    if (!call) return absl::InternalError("BuildCall submitted no call");
    const TaskId id = call->id();
    // No item is to blame for a pool that takes no tasks.
    if (id == 0) {
      return work_.Deliver(batch.items, *std::move(call), &UnlessStopping);
    }
    running_.emplace(id, Running{std::move(batch), *std::move(call)});
    return absl::OkStatus();
  }

  static absl::Status WaitUntilReadable(int descriptor) {
    pollfd watch = {.fd = descriptor, .events = POLLIN, .revents = 0};
    const auto timeout =
        absl::ToInt64Milliseconds(JobMonitor::kProgressInterval);
    if (poll(&watch, 1, static_cast<int>(timeout)) >= 0 || errno == EINTR) {
      return absl::OkStatus();
    }
    return ErrnoError(errno, "wait for the workers");
  }

  absl::Status CollectFinished() {
    // Read first, so that the calls which these crashes ended are taken below.
    const auto crashes = static_cast<int64_t>(pool_.counters().workers_crashed);
    // After one error the other results are still worth keeping.
    absl::Status outcome;
    for (const TaskId id : pool_.TakeFinished()) {
      outcome.Update(Collect(std::move(running_.extract(id).mapped())));
    }
    TINE_RETURN_IF_ERROR(outcome);
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    monitor_.SetCrashedWorkers(crashes);
    return absl::OkStatus();
  }

  absl::Status Collect(Running ended) {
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
    const absl::Status health = pool_.WaitUntilReady(absl::ZeroDuration());
    if (!health.ok() && !WaitTimedOut(health)) return UnlessStopping(health);
    if (failure) monitor_.AddLostCall(error, batch.items.size());
    if (splitter_.SplitFailed(batch)) return absl::OkStatus();
    return work_.OnFailure(batch.items.begin, error);
  }

  // Every item has ended, so nothing that a worker does now can fail the job.
  void ClosePool() {
    constexpr absl::Duration kStep = JobMonitor::kProgressInterval;
    for (absl::Duration waited; waited < kCloseLimit; waited += kStep) {
      if (StopSignal() != 0 || !WaitTimedOut(pool_.Close(kStep))) return;
    }
    monitor_.Log("A worker did not exit after its last batch, and is stopped");
  }

  UntypedPool pool_;
  UntypedWork& work_;
  JobMonitor& monitor_;
  BatchSplitter splitter_;
  size_t max_running_;
  std::map<TaskId, Running> running_;
};

int64_t WantedWorkers(const PoolOptions& options) {
  if (options.workers > 0) return options.workers;
  return options.gpus.empty() ? AvailableCpuCount() : std::ssize(options.gpus);
}

}  // namespace

absl::Status RunBatches(const Context& context, const BatchOptions& options,
                        const Call& setup, UntypedWork& work,
                        JobMonitor& monitor) {
  int64_t workers = WantedWorkers(options.pool);
  int64_t batch_size = options.batch_size;
  if (const int64_t count = work.ItemCount().value_or(0); count > 0) {
    workers = std::min(workers, count);
    batch_size = std::min(batch_size, (count + workers - 1) / workers);
  }
  TINE_ASSIGN_OR_RETURN(const ItemRange first, work.Next(batch_size));
  TINE_RETURN_IF_ERROR(work.Flush());
  monitor.StartClock();
  TINE_RETURN_IF_ERROR(monitor.Poll());
  if (first.empty()) return absl::OkStatus();

  PoolOptions pool_options = options.pool;
  pool_options.workers = static_cast<int>(workers);
  // The dispatcher bounds the queue itself, and must never block in Submit.
  pool_options.max_queued = 0;
  TINE_ASSIGN_OR_RETURN(PoolHandle pool,
                        StartPool(context, std::move(pool_options), &setup));
  return Dispatcher(std::move(pool), batch_size, work, monitor).Run(first);
}

}  // namespace tine::internal::batch
