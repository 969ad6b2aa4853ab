// Batches for a training loop, made ahead by worker processes.
//
//   auto loader = tine::LaunchLoader(context, {.workers = 2, .batch_size = 32},
//                                    dataset);
//   for (absl::StatusOr<Sample>& batch : loader->Epoch(0)) { ... }
//
// A dataset and its samples are sendable types (see codec.h). An indexed
// dataset has
//
//   size_t size() const;
//   absl::StatusOr<Sample> Get(size_t index) const;
//
// where Get may also take a `const tine::SampleInfo&`, for a seed. It gives the
// same batches with any number of workers. A streaming dataset has
//
//   absl::StatusOr<Stream> Open(const tine::StreamShard& shard) const;
//
// and a Stream has `absl::StatusOr<std::optional<Sample>> Next()`. Each worker
// reads one shard, and they take turns to give a batch.
//
// A batch is a Sample with its tensors stacked (see stack.h), unless the
// dataset has `absl::StatusOr<Batch> Collate(std::vector<Sample> samples)
// const`. Any of these functions may leave out the StatusOr.
//
// One thread at a time may use a loader and its epochs. A loader inherited by
// fork is inert.

#ifndef TINE_LAUNCHER_LOADER_LOADER_H_
#define TINE_LAUNCHER_LOADER_LOADER_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/launcher/loader/batches.h"  // IWYU pragma: export
#include "tine/launcher/loader/internal/parent/untyped_loader.h"
#include "tine/launcher/loader/internal/source.h"
#include "tine/launcher/loader/options.h"  // IWYU pragma: export
#include "tine/launcher/loader/stack.h"    // IWYU pragma: export
#include "tine/launcher/process/context.h"

namespace tine {

// The workers are stopped and reaped, which blocks, once the loader and its
// epochs are all gone.
template <typename Batch>
class Loader {
 public:
  // For LaunchLoader.
  explicit Loader(internal::UntypedLoader loader)
      : loader_(std::move(loader)) {}

  // Sets the workers going, and gives the batches as a range; see batches.h.
  // The number decides the order and the seeds. Blocks only to start workers
  // that are not persistent. If the epoch cannot start, its one batch says why.
  Batches<Batch> Epoch(int64_t epoch, EpochOptions options = {}) {
    return Batches<Batch>(loader_.StartEpoch(epoch, std::move(options)));
  }

  // How many batches this rank gets in an epoch over the whole dataset; nothing
  // for a stream. Does not block.
  std::optional<size_t> batches_per_epoch() const {
    return loader_.batches_per_epoch();
  }

  // By worker index; 0 where there is no process at the moment. Empty between
  // epochs if the workers are not persistent, or if there is no memory for the
  // list. Does not block.
  std::vector<pid_t> worker_pids() const { return loader_.worker_pids(); }

 private:
  internal::UntypedLoader loader_;
};

// Gives a Loader<Batch>, where Batch is what the dataset's Collate returns, or
// else its Sample. Blocks until each worker has its copy of the dataset, or
// gives the cause if one cannot. Large tensors in the dataset are held once for
// all of them. Thread-safe.
template <typename Dataset>
absl::StatusOr<Loader<internal::BatchOf<Dataset>>> LaunchLoader(
    const Context& context, const LoaderOptions& options, Dataset dataset) {
  absl::StatusOr<internal::UntypedLoader> loader =
      internal::UntypedLoader::Start(context, options, [&] {
        return std::make_unique<internal::DatasetSource<Dataset>>(
            std::move(dataset));
      });
  if (!loader.ok()) return loader.status();
  return Loader<internal::BatchOf<Dataset>>(*std::move(loader));
}

}  // namespace tine

#endif  // TINE_LAUNCHER_LOADER_LOADER_H_
