// Runs a job's items through a pool in batches, and finds the item at fault
// when a whole batch fails. It knows items only by number, so they may be files
// or the rows of a table. Its memory does not grow with their count.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_DISPATCHER_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_DISPATCHER_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/preparation.h"
#include "tine/launcher/batch/internal/run/job_monitor.h"
#include "tine/launcher/batch/options.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/pool/internal/parent/batch_splitter.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal::batch {

using internal::ItemRange;

// A job's items, and where their results go. Derive from Work<Reply>, below.
//
// Every method is called on the thread that called RunBatches, and an error
// from any ends the run. Unless the run ends early, each item that Next gave
// reaches OnReply or OnFailure exactly once, in no particular order.
class UntypedWork {
 public:
  virtual ~UntypedWork() = default;

  // How many items Next will give in all, if that is known beforehand. A small
  // job then starts fewer workers, and gives each of them a share.
  virtual std::optional<int64_t> ItemCount() const { return std::nullopt; }

  // The next batch: up to `max_items` items, numbered in any way that the job
  // likes. An empty range means that there is nothing to run now. Next is then
  // asked again after other batches have ended, so a job can bound what it
  // holds in memory. The run is over when the range is empty and no batch is
  // running.
  virtual absl::StatusOr<ItemRange> Next(int64_t max_items) = 0;

  // Builds the call for `items`, and passes it to `submit` exactly once, which
  // encodes its arguments at once. `items` is a range from Next or, after a
  // failure, a part of one, so the job keeps each item until it has ended.
  virtual absl::Status BuildCall(
      ItemRange items, absl::FunctionRef<void(const Call&)> submit) = 0;

  // The call on `item` alone returned an error, threw, crashed or timed out.
  // The job counts the failure in its JobMonitor.
  virtual absl::Status OnFailure(int64_t item, const absl::Status& error) = 0;

  // Saves the results so far. Called after each group of replies, several times
  // a second while there are none, and when the run ends for any reason.
  virtual absl::Status Flush() = 0;

  // Passes the result of an ended call to OnReply, or its error to `on_error`.
  virtual absl::Status Deliver(
      ItemRange items, FutureHandle call,
      absl::FunctionRef<absl::Status(const absl::Status&)> on_error) = 0;
};

// Work whose calls return a Reply, or an absl::StatusOr<Reply>.
template <typename Reply>
class Work : public UntypedWork {
 public:
  // The call on `items` gave `reply`. The job counts each item, as succeeded or
  // failed, in its JobMonitor.
  virtual absl::Status OnReply(ItemRange items, Reply reply) = 0;

  absl::Status Deliver(
      ItemRange items, FutureHandle call,
      absl::FunctionRef<absl::Status(const absl::Status&)> on_error) final {
    absl::StatusOr<Reply> reply =
        Factory::Make<Future<Reply>>(std::move(call)).Get();
    if (!reply.ok()) return on_error(reply.status());
    return OnReply(items, *std::move(reply));
  }
};

// Launches a pool whose workers run `setup`, and blocks until every item has
// ended, or `monitor` stops the job, and the workers have exited. Launches
// nothing if the first range is empty. Two batches for each worker are under
// way at a time. Uses `batch_size` and `pool` of the options.
//
// With a `preparation`, each batch first goes through a second pool, made from
// `preparing_pool`. A batch that fails in either starts again, in halves.
absl::Status RunBatches(const Context& context, const BatchOptions& options,
                        const Call& setup, UntypedWork& work,
                        JobMonitor& monitor,
                        const Preparation* preparation = nullptr);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_DISPATCHER_H_
