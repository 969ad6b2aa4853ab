#include "tine/launcher/loader/internal/parent/epoch_state.h"

#include <algorithm>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/parent/batch_decoder.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {

EpochState::EpochState(Plan plan, std::shared_ptr<Workers> workers)
    : plan_(std::move(plan)),
      workers_(std::move(workers)),
      loads_(std::max(plan_.options.workers, 1)),
      shards_(loads_.size()) {
  if (plan_.sampler) requested_ = taken_ = plan_.first_batch;
  FillWindow().IgnoreError();
}

void EpochState::End() {
  if (workers_) workers_->Abandon(plan_.run);
  window_.clear();
  workers_ = nullptr;
}

// Among equals, the workers take turns. The pool's own queue would give every
// batch to the first idle worker, which would then need buffers for them all.
int EpochState::LeastLoadedWorker() const {
  size_t least = requested_ % loads_.size();
  for (size_t i = 1; i < loads_.size(); ++i) {
    const size_t worker = (requested_ + i) % loads_.size();
    if (loads_[worker].batches < loads_[least].batches) least = worker;
  }
  return static_cast<int>(least);
}

std::optional<PendingBatch> EpochState::NextRequest() const {
  const LoaderOptions& options = plan_.options;
  PendingBatch pending{.request = {.run = plan_.run,
                                   .number = requested_,
                                   .epoch = plan_.epoch,
                                   .rows = options.batch_size}};
  BatchRequest& request = pending.request;
  if (plan_.sampler) {
    if (requested_ >= plan_.sampler->batches()) return std::nullopt;
    pending.worker = LeastLoadedWorker();
    request.rows = static_cast<int64_t>(
        std::min<size_t>(request.rows, plan_.sampler->samples()));
    for (const Sampler::Draw& draw : plan_.sampler->Batch(requested_)) {
      request.indices.push_back(draw.index);
      request.seeds.push_back(draw.seed);
    }
  } else {
    if (std::ranges::all_of(shards_, &Shard::ended)) return std::nullopt;
    size_t turn = turn_;
    while (shards_[turn % shards_.size()].ended) ++turn;
    pending.worker = static_cast<int>(turn % shards_.size());
    const StreamShard shard = ShardOf(options, plan_.epoch, pending.worker);
    request.number = shards_[pending.worker].requested;
    request.shard = shard.index;
    request.shards = shard.count;
    request.seed = shard.seed;
    request.common_seed = shard.common_seed;
    request.drop_last = options.drop_last;
    // Earlier requests may come back empty, so the left side is an upper bound
    // on this batch's number.
    request.skip = taken_ + window_.size() < plan_.first_batch;
  }
  return pending;
}

absl::Status EpochState::FillWindow() try {
  const size_t at_work = std::ranges::count(shards_, false, &Shard::ended);
  const size_t most =
      plan_.options.workers == 0 ? 1 : at_work * plan_.options.prefetch;
  while (window_.size() < most) {
    std::optional<PendingBatch> next = NextRequest();
    if (!next) break;
    PendingBatch& pending = window_.emplace_back(*std::move(next));
    ++requested_;
    if (plan_.sampler) {
      ++loads_[pending.worker].batches;
    } else {
      ++shards_[pending.worker].requested;
      turn_ = pending.worker + 1;
    }
    workers_->Submit(pending);
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return window_.empty() ? OutOfMemoryError() : absl::OkStatus();
}

bool EpochState::MoveWaitingBatches() {
  using State = PendingBatch::State;
  // A worker makes its unfinished batches in the window's order.
  for (Load& load : loads_) load.busy = false;
  for (PendingBatch& pending : window_) {
    bool& busy = loads_[pending.worker].busy;
    if (busy || pending.state == State::kReady) continue;
    busy = !workers_->Await(pending, absl::ZeroDuration());
    pending.state = busy ? State::kUnderWay : State::kReady;
  }
  // A worker has a buffer more than `prefetch`, for the batch that the caller
  // holds. While the caller waits, it holds none.
  const auto has_room = [&](const Load& load) {
    return !load.busy && load.batches <= plan_.options.prefetch;
  };
  auto idle = loads_.begin();
  for (PendingBatch& pending : window_) {
    if (pending.state != State::kBehindAnother) continue;
    idle = std::find_if(idle, loads_.end(), has_room);
    if (idle == loads_.end()) return true;
    if (!workers_->Withdraw(pending)) continue;
    --loads_[pending.worker].batches;
    *idle = {.batches = idle->batches + 1, .busy = true};
    pending.worker = static_cast<int>(idle - loads_.begin());
    pending.state = State::kUnderWay;
    workers_->Submit(pending);
  }
  return false;
}

absl::Status EpochState::TakeFirst(ValueReader read, ReplyHeader& header) {
  // Batches are moved only while the caller is kept waiting, so quick ones cost
  // nothing more.
  constexpr absl::Duration kFirstPause = absl::Milliseconds(1);
  constexpr absl::Duration kLongestPause = absl::Milliseconds(16);
  absl::Duration pause = plan_.sampler && loads_.size() > 1
                             ? kFirstPause
                             : absl::InfiniteDuration();
  PendingBatch& first = window_.front();
  while (!workers_->Await(first, pause)) {
    pause = plan_.sampler && MoveWaitingBatches()
                ? std::min(2 * pause, kLongestPause)
                : absl::InfiniteDuration();
  }
  absl::Status status = CatchOutOfMemory([&] {
    return workers_->Collect(first, [&](Decoder& in) {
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
  });
  if (plan_.sampler) --loads_[first.worker].batches;
  window_.pop_front();
  return status;
}

std::optional<absl::Status> EpochState::Next(ValueReader read) try {
  if (workers_ == nullptr) return std::nullopt;
  std::optional<absl::Status> outcome =
      plan_.sampler ? NextIndexed(read) : NextStreamed(read);
  if (!outcome) End();
  return outcome;
} catch (const std::bad_alloc&) {
  // Only describing an error can throw, so this stands for that error.
  if (!plan_.sampler) End();
  return OutOfMemoryError();
}

std::optional<absl::Status> EpochState::NextIndexed(ValueReader read) {
  absl::Status status = window_.empty() ? FillWindow() : absl::OkStatus();
  if (!status.ok()) {
    ++requested_;
  } else if (window_.empty()) {
    return std::nullopt;
  } else {
    ReplyHeader header;
    status = TakeFirst(read, header);
  }
  const size_t number = taken_++;
  if (!status.ok() && workers_->broken()) {
    End();
    return WithContext(status, absl::StrCat("Epoch ", plan_.epoch,
                                            " ends early, at batch ", number));
  }
  FillWindow().IgnoreError();
  if (status.ok()) return status;
  return WithContext(status,
                     absl::StrCat("Batch ", number, " of epoch ", plan_.epoch));
}

std::optional<absl::Status> EpochState::NextStreamed(ValueReader read) {
  while (true) {
    if (window_.empty()) {
      if (absl::Status filled = FillWindow(); !filled.ok()) {
        End();
        return filled;
      }
      if (window_.empty()) break;
    }
    const int worker = window_.front().worker;
    const int64_t shard_index = window_.front().request.shard;
    Shard& shard = shards_[worker];
    ReplyHeader header;
    absl::Status status = TakeFirst(read, header);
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
    FillWindow().IgnoreError();
    if (wanted) return status;
  }
  if (taken_ >= plan_.first_batch) return std::nullopt;
  End();
  return absl::OutOfRangeError(
      absl::StrCat("`first_batch` is ", plan_.first_batch,
                   ", but the epoch has only ", taken_, " batches"));
}

}  // namespace tine::internal
