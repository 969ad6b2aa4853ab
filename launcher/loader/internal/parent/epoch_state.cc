#include "tine/launcher/loader/internal/parent/epoch_state.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/parent/batch_decoder.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {

EpochState::EpochState(Plan plan, std::shared_ptr<Workers> workers)
    : plan_(std::move(plan)),
      workers_(std::move(workers)),
      shards_(std::max(plan_.options.workers, 1)) {
  if (plan_.sampler) requested_ = taken_ = plan_.first_batch;
  FillWindow();
}

void EpochState::End() {
  if (workers_) workers_->Abandon(plan_.run);
  window_.clear();
  workers_ = nullptr;
}

// The workers take turns. That bounds the buffers of each, which handing a
// batch to whichever is idle would not.
std::optional<PendingBatch> EpochState::NextRequest() {
  const LoaderOptions& options = plan_.options;
  PendingBatch pending{.request = {.run = plan_.run,
                                   .number = requested_,
                                   .epoch = plan_.epoch,
                                   .rows = options.batch_size}};
  BatchRequest& request = pending.request;
  if (plan_.sampler) {
    if (requested_ >= plan_.sampler->batches()) return std::nullopt;
    pending.worker = static_cast<int>(requested_ % shards_.size());
    request.rows = static_cast<int64_t>(
        std::min<size_t>(request.rows, plan_.sampler->samples()));
    for (const Sampler::Draw& draw : plan_.sampler->Batch(requested_)) {
      request.indices.push_back(draw.index);
      request.seeds.push_back(draw.seed);
    }
  } else {
    if (std::ranges::all_of(shards_, &Shard::ended)) return std::nullopt;
    while (shards_[turn_ % shards_.size()].ended) ++turn_;
    pending.worker = static_cast<int>(turn_++ % shards_.size());
    const StreamShard shard = ShardOf(options, plan_.epoch, pending.worker);
    request.number = shards_[pending.worker].requested++;
    request.shard = shard.index;
    request.shards = shard.count;
    request.seed = shard.seed;
    request.common_seed = shard.common_seed;
    request.drop_last = options.drop_last;
    // Earlier requests may come back empty, so the left side is an upper bound
    // on this batch's number.
    request.skip = taken_ + window_.size() < plan_.first_batch;
  }
  ++requested_;
  return pending;
}

void EpochState::FillWindow() {
  const size_t at_work = std::ranges::count(shards_, false, &Shard::ended);
  const size_t most =
      plan_.options.workers == 0 ? 1 : at_work * plan_.options.prefetch;
  while (window_.size() < most) {
    std::optional<PendingBatch> pending = NextRequest();
    if (!pending) return;
    workers_->Submit(*pending);
    window_.push_back(*std::move(pending));
  }
}

absl::Status EpochState::Collect(PendingBatch pending, ValueReader read,
                                 ReplyHeader& header) {
  return workers_->Collect(std::move(pending), [&](Decoder& in) {
    in.BeginList();
    header = Decode<ReplyHeader>(in).value_or(ReplyHeader());
    if (header.has_batch) {
      BatchDecoder batch(in, plan_.options.pin_memory);
      read(batch);
      in.Fail(batch.status());
      workers_->KeepBuffersFor(batch.tensor_bytes());
    }
    in.EndList();
  });
}

std::optional<absl::Status> EpochState::Next(ValueReader read) {
  if (workers_ == nullptr) return std::nullopt;
  std::optional<absl::Status> outcome =
      plan_.sampler ? NextIndexed(read) : NextStreamed(read);
  if (!outcome) End();
  return outcome;
}

std::optional<absl::Status> EpochState::NextIndexed(ValueReader read) {
  if (window_.empty()) return std::nullopt;
  PendingBatch pending = std::move(window_.front());
  window_.pop_front();
  ReplyHeader header;
  const absl::Status status = Collect(std::move(pending), read, header);
  const size_t number = taken_++;
  if (!status.ok() && workers_->broken()) {
    End();
    return WithContext(status, absl::StrCat("Epoch ", plan_.epoch,
                                            " ends early, at batch ", number));
  }
  FillWindow();
  if (status.ok()) return status;
  return WithContext(status,
                     absl::StrCat("Batch ", number, " of epoch ", plan_.epoch));
}

std::optional<absl::Status> EpochState::NextStreamed(ValueReader read) {
  while (!window_.empty()) {
    PendingBatch pending = std::move(window_.front());
    window_.pop_front();
    const int worker = pending.worker;
    const int64_t shard_index = pending.request.shard;
    Shard& shard = shards_[worker];
    ReplyHeader header;
    absl::Status status = Collect(std::move(pending), read, header);
    if (status.ok() && header.before != shard.fingerprint) {
      status = absl::DataLossError(
          "The stream was opened again, to replace a worker or since another "
          "epoch is under way, and gave other samples. Make it depend only on "
          "its StreamShard");
    }
    if (!status.ok()) {
      End();
      return WithContext(
          status, absl::StrCat("Epoch ", plan_.epoch, " ends early, at batch ",
                               taken_, ", in shard ", shard_index));
    }
    shard.fingerprint = header.after;
    if (header.samples < SamplesPerBatch(plan_.options)) {
      shard.ended = true;
      std::erase_if(window_, [&](const PendingBatch& later) {
        return later.worker == worker;
      });
    }
    const bool wanted = header.samples > 0 && taken_++ >= plan_.first_batch;
    FillWindow();
    if (wanted) return status;
  }
  if (taken_ >= plan_.first_batch) return std::nullopt;
  End();
  return absl::OutOfRangeError(
      absl::StrCat("`first_batch` is ", plan_.first_batch,
                   ", but the epoch has only ", taken_, " batches"));
}

}  // namespace tine::internal
