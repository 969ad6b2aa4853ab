// The parts of Loader<Batch> and Batches<Batch> that do not depend on Batch,
// and so are compiled once.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_PARENT_UNTYPED_LOADER_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_PARENT_UNTYPED_LOADER_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/loader/internal/source.h"
#include "tine/launcher/loader/options.h"
#include "tine/launcher/process/context.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

class EpochState;
struct LoaderState;

class EpochCursor {
 public:
  explicit EpochCursor(std::shared_ptr<EpochState> state)
      : state_(std::move(state)) {}
  // An epoch that gives `refusal` and then ends.
  explicit EpochCursor(absl::Status refusal) : refusal_(std::move(refusal)) {}

  // Waits for the next batch, decodes it with `read`, and returns its status;
  // nothing at the end of the epoch.
  std::optional<absl::Status> Next(ValueReader read);

 private:
  Owned<EpochState> state_;
  absl::Status refusal_;
  bool refused_ = false;
};

class UntypedLoader {
 public:
  // It calls `make_source` itself, so as to catch a failed allocation.
  static absl::StatusOr<UntypedLoader> Start(
      const Context& context, const LoaderOptions& options,
      absl::FunctionRef<std::unique_ptr<Source>()> make_source);

  EpochCursor StartEpoch(int64_t epoch, EpochOptions options);
  std::optional<size_t> batches_per_epoch() const;
  std::vector<pid_t> worker_pids() const;

 private:
  explicit UntypedLoader(std::shared_ptr<LoaderState> state)
      : state_(std::move(state)) {}

  Owned<LoaderState> state_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_PARENT_UNTYPED_LOADER_H_
