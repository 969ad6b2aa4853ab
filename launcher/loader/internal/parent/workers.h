// Who makes a loader's batches: a pool, or with no workers the caller.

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
#include "tine/launcher/loader/internal/child/batch_maker.h"
#include "tine/launcher/loader/internal/source.h"
#include "tine/launcher/loader/options.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/process/context.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// A batch that has been asked for.
struct BatchOrder {
  int worker = 0;
  BatchRequest request = {};
  std::optional<FutureHandle> future = std::nullopt;
};

class Workers {
 public:
  // Blocks until each has its copy of the dataset.
  static absl::StatusOr<std::shared_ptr<Workers>> Start(
      const Context& context, const LoaderOptions& options,
      const Source& source);
  static std::shared_ptr<Workers> InCaller(std::unique_ptr<Source> source);

  virtual ~Workers() = default;

  // Does not block.
  virtual void Submit(BatchOrder& /*order*/) {}
  // Blocks, and decodes the reply that BatchMaker wrote.
  virtual absl::Status Collect(BatchOrder order, ValueReader read) = 0;
  // Has that run's batches given up at their next sample. Kills nobody.
  virtual void Abandon(uint64_t /*run*/) {}
  // Says that a batch of this size has come.
  virtual void KeepBuffersFor(size_t /*batch_bytes*/) {}

  // Whether a worker has died and cannot be replaced.
  virtual bool broken() const { return false; }
  virtual std::vector<pid_t> pids() const { return {}; }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_PARENT_WORKERS_H_
