#include "tine/launcher/batch/internal/run/dispatcher.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal::batch {
namespace {

using Indices = absl::Span<const size_t>;

// A pool that takes a call whose types are already erased.
class UntypedPool : public PoolHandle {
 public:
  explicit UntypedPool(PoolHandle handle) : PoolHandle(std::move(handle)) {}
  using PoolHandle::SubmitCall;
};

class Dispatcher {
 public:
  Dispatcher(PoolHandle pool, const BatchFunction& process,
             const Dispatch& dispatch)
      : pool_(std::move(pool)), process_(process), dispatch_(dispatch) {}

  absl::Status Run(size_t batch_size) {
    TINE_RETURN_IF_ERROR(dispatch_.tick());
    TINE_RETURN_IF_ERROR(pool_.WaitUntilReady());
    TINE_ASSIGN_OR_RETURN(const int finished, pool_.PollableFd());
    // One batch runs in each worker, and one is ready to follow it.
    const size_t window = 2 * static_cast<size_t>(pool_.size());
    Indices rest = dispatch_.indices;
    while (!rest.empty() || !running_.empty()) {
      while (!rest.empty() && running_.size() < window) {
        const Indices batch = rest.subspan(0, batch_size);
        rest.remove_prefix(batch.size());
        TINE_RETURN_IF_ERROR(Submit(batch));
      }
      if (!running_.empty()) TINE_RETURN_IF_ERROR(Wait(finished));
      for (const TaskId id : pool_.TakeFinished()) {
        const auto task = running_.extract(id);
        const Batch& batch = task.mapped();
        TINE_RETURN_IF_ERROR(Collect(batch.indices, batch.future.Get()));
      }
      TINE_RETURN_IF_ERROR(dispatch_.tick());
    }
    // Every input has its answer, whatever becomes of a spare worker now.
    pool_.Close().IgnoreError();
    return absl::OkStatus();
  }

 private:
  struct Batch {
    Indices indices;
    Future<BatchReply> future;
  };

  absl::Status Submit(Indices indices) {
    BatchRequest request{.takes_tensors = process_.takes_tensors};
    for (const size_t index : indices) {
      request.items.push_back(dispatch_.describe(index));
    }
    auto future = Factory::Make<Future<BatchReply>>(pool_.SubmitCall(
        {}, {process_.thunk, process_.function, WriterOf(request)}));
    const TaskId id = future.id();
    // No input is to blame for a pool that takes no tasks.
    if (id == 0) return future.Get().status();
    running_.emplace(id, Batch{indices, std::move(future)});
    return absl::OkStatus();
  }

  absl::Status Wait(int finished) const {
    pollfd watch = {.fd = finished, .events = POLLIN, .revents = 0};
    const auto timeout = absl::ToInt64Milliseconds(dispatch_.tick_interval);
    if (poll(&watch, 1, static_cast<int>(timeout)) >= 0 || errno == EINTR) {
      return absl::OkStatus();
    }
    return ErrnoError(errno, "wait for the workers");
  }

  absl::Status Collect(Indices indices, absl::StatusOr<BatchReply> replies) {
    if (replies.ok()) {
      for (size_t i = 0; i < indices.size(); ++i) {
        TINE_RETURN_IF_ERROR(
            dispatch_.finish(indices[i], std::move(replies->at(i))));
      }
      return absl::OkStatus();
    }
    // A pool that cannot replace its workers fails every task.
    const absl::Status health = pool_.WaitUntilReady(absl::ZeroDuration());
    const bool starting =
        FailureOf(health).value_or(Failure()).kind == Failure::Kind::kTimedOut;
    if (!health.ok() && !starting) return health;
    if (indices.size() == 1) {
      return dispatch_.finish(indices[0], {.status = replies.status()});
    }
    const size_t half = indices.size() / 2;
    TINE_RETURN_IF_ERROR(Submit(indices.subspan(0, half)));
    return Submit(indices.subspan(half));
  }

  UntypedPool pool_;
  const BatchFunction& process_;
  const Dispatch& dispatch_;
  std::map<TaskId, Batch> running_;
};

size_t WantedWorkers(const PoolOptions& options) {
  if (options.workers > 0) return options.workers;
  return options.gpus.empty() ? AvailableCpuCount() : options.gpus.size();
}

}  // namespace

absl::Status RunBatches(const Context& context, const BatchOptions& options,
                        const BatchFunction& process, const Call& setup,
                        const Dispatch& dispatch) {
  const size_t count = dispatch.indices.size();
  const size_t workers = std::min(WantedWorkers(options.pool), count);
  PoolOptions pool_options = options.pool;
  pool_options.workers = static_cast<int>(workers);
  TINE_ASSIGN_OR_RETURN(PoolHandle pool,
                        StartPool(context, std::move(pool_options), &setup));
  // A small job still reaches every worker.
  const size_t share = (count + workers - 1) / workers;
  return Dispatcher(std::move(pool), process, dispatch)
      .Run(std::min<size_t>(options.batch_size, share));
}

}  // namespace tine::internal::batch
