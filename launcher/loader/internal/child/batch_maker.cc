#include "tine/launcher/loader/internal/child/batch_maker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/child/fingerprint.h"
#include "tine/launcher/loader/internal/sampler.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {
namespace {

// Runs the user's code.
template <typename Call>
auto Catching(const Call& call) -> decltype(call()) {
  try {
    return call();
  } catch (...) {
    return CurrentExceptionStatus();
  }
}

}  // namespace

BatchMaker::BatchMaker(std::unique_ptr<Source> source, int kept_batches)
    : source_(std::move(source)), kept_batches_(kept_batches) {}

void BatchMaker::Make(const BatchRequest& request,
                      absl::FunctionRef<bool()> abandoned, Encoder& out) {
  // The encoder of a large reply calls this again, to measure it.
  if (!out.runs_hooks()) return;
  if (std::exchange(making_, true)) {
    source_->Clear();
    cursor_ = {};
  }
  Job job{request, abandoned};
  if (request.rows > 0 && !source_->has_collate()) {
    job.stacker.emplace(request.rows);
  }
  const bool streams = request.shards > 0;
  out.Fail(Catching([&] {
    TINE_RETURN_IF_ERROR(streams ? LoadStreamed(job) : LoadIndexed(job));
    WriteReply(job, out);
    return absl::OkStatus();
  }));
  source_->Clear();
  if (streams && cursor_.run == request.run && (cursor_.ended || !out.ok())) {
    cursor_.ended = true;
    source_->CloseStream();
  }
  making_ = false;
}

absl::StatusOr<bool> BatchMaker::LoadSample(Job& job, uint64_t index,
                                            uint64_t seed) {
  if (job.abandoned()) return absl::CancelledError("The epoch was abandoned");
  absl::StatusOr<bool> loaded = Catching([&] {
    return source_->Load(index, {.epoch = job.request.epoch, .seed = seed});
  });
  if (loaded.ok()) return loaded;
  return WithContext(loaded.status(), absl::StrCat("Sample ", index));
}

absl::Status BatchMaker::AddToBatch(Job& job, uint64_t index) {
  if (!job.stacker) return absl::OkStatus();
  absl::Status status = job.stacker->Add(
      index, [&](Encoder& row) { source_->WriteLastSample(row); });
  // The next sample gets this one's memory, which is still in the cache.
  source_->Clear();
  return status;
}

absl::Status BatchMaker::LoadIndexed(Job& job) {
  const BatchRequest& request = job.request;
  for (size_t row = 0; row < request.indices.size(); ++row) {
    const uint64_t index = request.indices[row];
    TINE_RETURN_IF_ERROR(LoadSample(job, index, request.seeds[row]).status());
    TINE_RETURN_IF_ERROR(AddToBatch(job, index));
  }
  job.header = {.samples = request.indices.size(), .has_batch = true};
  return absl::OkStatus();
}

absl::Status BatchMaker::LoadStreamed(Job& job) {
  const BatchRequest& request = job.request;
  if (job.abandoned()) return absl::CancelledError("The epoch was abandoned");
  if (cursor_.run != request.run) {
    cursor_ = {.run = request.run};
    source_->CloseStream();
    TINE_RETURN_IF_ERROR(
        source_->OpenStream({request.epoch, request.shard, request.shards,
                             request.seed, request.common_seed}));
  }
  // A replacement catches up with the worker that died.
  while (!cursor_.ended && cursor_.next_batch < request.number) {
    TINE_RETURN_IF_ERROR(ReadBatch(job, /*keep=*/false).status());
  }
  ReplyHeader& header = job.header;
  header.before = cursor_.fingerprint;
  TINE_ASSIGN_OR_RETURN(header.samples, ReadBatch(job, !request.skip));
  header.after = cursor_.fingerprint;
  if (request.drop_last && std::cmp_less(header.samples, request.rows)) {
    header.samples = 0;
  }
  header.has_batch = header.samples > 0 && !request.skip;
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> BatchMaker::ReadBatch(Job& job, bool keep) {
  const uint64_t full = std::max<uint64_t>(job.request.rows, 1);
  const uint64_t first = cursor_.next_batch++ * full;
  uint64_t count = 0;
  for (; count < full && !cursor_.ended; ++count) {
    TINE_ASSIGN_OR_RETURN(const bool loaded, LoadSample(job, first + count, 0));
    if (!loaded) {
      cursor_.ended = true;
      break;
    }
    if (count == 0) {
      cursor_.fingerprint =
          Mix(cursor_.fingerprint, Fingerprint([&](Encoder& encoder) {
                source_->WriteLastSample(encoder);
              }));
    }
    if (keep) {
      TINE_RETURN_IF_ERROR(AddToBatch(job, first + count));
    } else {
      source_->Clear();
    }
  }
  return count;
}

void BatchMaker::WriteReply(Job& job, Encoder& out) {
  out.BeginList(job.header.has_batch ? 2 : 1);
  Encode(out, job.header);
  if (!job.header.has_batch) return out.EndList();
  if (job.stacker) {
    job.stacker->WriteBatch(out);
    largest_batch_bytes_ = std::max(largest_batch_bytes_, job.stacker->bytes());
    if (kept_.size() < kept_batches_) {
      kept_.push_back(*std::move(job.stacker));
    } else {
      kept_.clear();
      kept_batches_ = 0;
    }
  } else if (source_->has_collate()) {
    source_->WriteCollated(out);
  } else {
    source_->WriteLastSample(out);
  }
  out.EndList();
}

}  // namespace tine::internal
