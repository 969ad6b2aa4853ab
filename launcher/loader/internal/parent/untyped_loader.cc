#include "tine/launcher/loader/internal/parent/untyped_loader.h"

#include <new>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/parent/epoch_state.h"
#include "tine/launcher/loader/internal/parent/workers.h"
#include "tine/launcher/loader/internal/sampler.h"
#include "tine/launcher/pool/options.h"

namespace tine::internal {

struct LoaderState {
  Context context;
  LoaderOptions options;
  // Nothing for a stream.
  std::optional<size_t> size;
  // Kept only to start new workers for each epoch.
  std::unique_ptr<Source> source = nullptr;
  // For the next epoch.
  std::shared_ptr<Workers> workers = nullptr;
  std::weak_ptr<Workers> latest_workers = {};
  uint64_t runs = 0;
};

namespace {

constexpr int64_t kMaxBatchSize = int64_t{1} << 24;
constexpr int kMaxPrefetch = 1024;

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least,
                        int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "`", name, "` must be from ", least, " to ", most, ", not ", value));
}

absl::Status CheckOptions(const LoaderOptions& options, const Source& source) {
  TINE_RETURN_IF_ERROR(CheckRange("workers", options.workers, 0, kMaxWorkers));
  TINE_RETURN_IF_ERROR(
      CheckRange("batch_size", options.batch_size, 0, kMaxBatchSize));
  TINE_RETURN_IF_ERROR(CheckRange("ranks", options.ranks, 1, INT32_MAX));
  TINE_RETURN_IF_ERROR(CheckRange("rank", options.rank, 0, options.ranks - 1));
  TINE_RETURN_IF_ERROR(
      CheckRange("prefetch", options.prefetch, 1, kMaxPrefetch));
  TINE_RETURN_IF_ERROR(CheckRange("retries", options.retries, 0, INT32_MAX));
  if (options.timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        "`timeout` must be positive; leave it out for no timeout");
  }
  if (options.batch_size == 0 && source.has_collate()) {
    return absl::InvalidArgumentError(
        "A dataset with a Collate needs a `batch_size` of 1 or more");
  }
  if (options.shuffle && !source.size()) {
    return absl::InvalidArgumentError(
        "A streaming dataset has no indices to `shuffle`. Shuffle in its Open, "
        "with the seeds of the StreamShard");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Sampler>> MakeSampler(const LoaderState& loader,
                                                   int64_t epoch,
                                                   EpochOptions options) {
  if (!loader.size) {
    if (!options.indices) return std::nullopt;
    return absl::InvalidArgumentError("A streaming dataset has no `indices`");
  }
  if (options.indices) {
    for (const size_t index : *options.indices) {
      if (index < *loader.size) continue;
      return absl::OutOfRangeError(absl::StrCat("`indices` holds ", index,
                                                ", but the dataset has only ",
                                                *loader.size, " samples"));
    }
  }
  Sampler sampler(loader.options, epoch, *loader.size,
                  std::move(options.indices));
  if (options.first_batch <= sampler.batches()) return sampler;
  return absl::OutOfRangeError(
      absl::StrCat("`first_batch` is ", options.first_batch,
                   ", but the epoch has only ", sampler.batches(), " batches"));
}

absl::StatusOr<std::shared_ptr<EpochState>> MakeEpoch(
    LoaderState& loader, int64_t epoch, EpochOptions options) try {
  EpochState::Plan plan{.options = loader.options,
                        .run = ++loader.runs,
                        .epoch = epoch,
                        .first_batch = options.first_batch};
  TINE_ASSIGN_OR_RETURN(plan.sampler,
                        MakeSampler(loader, epoch, std::move(options)));
  std::shared_ptr<Workers> workers = loader.workers;
  if (workers == nullptr) {
    TINE_ASSIGN_OR_RETURN(
        workers,
        Workers::Start(loader.context, loader.options, *loader.source));
  }
  if (loader.source != nullptr) loader.workers = nullptr;
  loader.latest_workers = workers;
  return std::make_shared<EpochState>(std::move(plan), std::move(workers));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace

absl::StatusOr<UntypedLoader> UntypedLoader::Start(
    const Context& context, const LoaderOptions& options,
    absl::FunctionRef<std::unique_ptr<Source>()> make_source) try {
  std::unique_ptr<Source> source = make_source();
  TINE_RETURN_IF_ERROR(CheckOptions(options, *source));
  auto state = std::make_shared<LoaderState>(
      LoaderState{context, options, source->size()});
  if (options.workers == 0) {
    state->workers = Workers::InCaller(std::move(source));
  } else {
    TINE_ASSIGN_OR_RETURN(state->workers,
                          Workers::Start(context, options, *source));
    if (!options.persistent_workers) state->source = std::move(source);
  }
  state->latest_workers = state->workers;
  return UntypedLoader(std::move(state));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

std::optional<absl::Status> EpochCursor::Next(ValueReader read) {
  if (state_) return state_->Next(read);
  if (std::exchange(refused_, true)) return std::nullopt;
  return refusal_.ok() ? CatchOutOfMemory(&InertHandleError) : refusal_;
}

std::optional<size_t> UntypedLoader::batches_per_epoch() const {
  if (!state_ || !state_->size) return std::nullopt;
  return Sampler(state_->options, 0, *state_->size).batches();
}

std::vector<pid_t> UntypedLoader::worker_pids() const try {
  if (!state_) return {};
  const std::shared_ptr<Workers> workers = state_->latest_workers.lock();
  return workers ? workers->pids() : std::vector<pid_t>();
} catch (const std::bad_alloc&) {
  return {};
}

EpochCursor UntypedLoader::StartEpoch(int64_t epoch, EpochOptions options) {
  if (!state_) return EpochCursor(CatchOutOfMemory(&InertHandleError));
  absl::StatusOr<std::shared_ptr<EpochState>> state =
      MakeEpoch(*state_, epoch, std::move(options));
  return state.ok() ? EpochCursor(*std::move(state))
                    : EpochCursor(state.status());
}

}  // namespace tine::internal
