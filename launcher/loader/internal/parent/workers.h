// Whatever makes a loader's batches: a pool or, if the loader has no workers,
// the caller's own thread.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_PARENT_WORKERS_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_PARENT_WORKERS_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/loader/internal/child/batch_maker.h"
#include "tine/launcher/loader/internal/source.h"
#include "tine/launcher/loader/options.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/process/context.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// A batch that has been requested and not yet collected.
struct PendingBatch {
  int worker = 0;
  BatchRequest request = {};
  // Absent if there are no workers, or was no memory to send the request.
  std::optional<FutureHandle> future = std::nullopt;
  // What EpochState::MoveWaitingBatches last found.
  enum class State : uint8_t { kBehindAnother, kUnderWay, kReady };
  State state = State::kBehindAnother;
};

class Workers {
 public:
  // Starts a pool, and blocks until each worker has its copy of the dataset.
  static absl::StatusOr<std::shared_ptr<Workers>> Start(
      const Context& context, const LoaderOptions& options,
      const Source& source);
  static std::shared_ptr<Workers> InCaller(std::unique_ptr<Source> source);

  virtual ~Workers() = default;

  // Sends the request to its worker. Does not block or throw.
  virtual void Submit(PendingBatch& /*pending*/) {}
  // Takes the request back, unless its worker has begun it.
  virtual bool Withdraw(const PendingBatch& /*pending*/) { return false; }
  // Waits until Collect would not wait for a worker, or returns false after
  // `timeout`. Does not throw.
  virtual bool Await(const PendingBatch& /*pending*/,
                     absl::Duration /*timeout*/) {
    return true;
  }
  // Decodes the reply that BatchMaker wrote with `read`.
  virtual absl::Status Collect(PendingBatch& pending, ValueReader read) = 0;
  // Has the workers drop that run's batches at their next sample. No worker is
  // killed.
  virtual void Abandon(uint64_t /*run*/) {}
  // Lets this process keep enough of the workers' buffers mapped for batches of
  // this size.
  virtual void KeepBuffersFor(size_t /*batch_bytes*/) {}

  // Whether a worker has died and cannot be replaced.
  virtual bool broken() const { return false; }
  virtual std::vector<pid_t> pids() const { return {}; }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_PARENT_WORKERS_H_
