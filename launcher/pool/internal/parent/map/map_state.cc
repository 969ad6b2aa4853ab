#include "tine/launcher/pool/internal/parent/map/map_state.h"

#include <algorithm>
#include <chrono>

namespace tine::internal {
namespace {

constexpr size_t kItemsPerWorker = 4;
constexpr size_t kPacketsPerWorker = 8;

// A slow source must not hold back the items, or the results, that are there.
constexpr std::chrono::microseconds kLongestRefill(200);

}  // namespace

MapState::MapState(std::shared_ptr<PoolCore> pool,
                   std::shared_ptr<Batcher> batcher, MapOptions options,
                   bool ordered, std::unique_ptr<MapSource> source)
    : pool_(std::move(pool)),
      batcher_(std::move(batcher)),
      options_(std::move(options)),
      source_(std::move(source)),
      finished_(ordered ? nullptr : std::make_shared<FinishedList>()) {
  const Reactor::Lock lock = Reactor::Acquire();
  ReadBounds();
}

MapState::~MapState() {
  const Reactor::Lock lock = Reactor::Acquire();
  const auto drop = [&](const TaskPtr& task) {
    task->StopReporting();
    if (!task->done() && !task->is_assigned()) pool_->Cancel(task);
  };
  std::ranges::for_each(in_order_, drop);
  std::ranges::for_each(in_any_order_, drop);
  Reactor::Get().Notify();
}

void MapState::ReadBounds() {
  bound_ = tiny_bound_ = options_.max_in_flight;
  if (bound_ != 0) return;
  if (batcher_) {
    // For each worker, one batch runs and one gathers. The last is for results
    // that the caller has yet to take.
    bound_ = tiny_bound_ = std::max(batcher_->options().max_batch, 1) *
                           (size_t{2} * pool_->size() + 1);
    return;
  }
  bound_ = tiny_bound_ = kItemsPerWorker * pool_->size();
  if (pool_->tasks_per_packet() > 1) {
    tiny_bound_ = kPacketsPerWorker * pool_->tasks_per_packet() * pool_->size();
  }
}

std::optional<size_t> MapState::Advance() {
  current_ = nullptr;
  Refill();
  while (ready_.empty()) {
    if (in_flight() == 0 && !source_) return std::nullopt;
    WaitForProgress();
    if (ready_.empty()) Refill();
  }
  current_ = std::move(ready_.front());
  ready_.pop_front();
  ++given_;
  return current_->map_index;
}

HeldResult::Shared MapState::TakeCurrent() {
  const TaskPtr task = std::exchange(current_, nullptr);
  // The pool is finished with an ordinary task, so that needs no lock.
  if (batcher_ == nullptr) return task->result.Take();
  // An item's batch may still hold the item. The result must leave it, or its
  // tensors would have a second owner, and be copied for the next stage.
  const Reactor::Lock lock = Reactor::Acquire();
  HeldResult::Shared result = task->result.Take();
  task->result.Set(absl::CancelledError());
  return result;
}

bool MapState::WantsItems() const {
  const size_t bound = last_was_tiny_ ? tiny_bound_ : bound_;
  // With a large bound, waiting for some room lets tasks go out together.
  return source_ && in_flight() + bound / 16 < bound;
}

bool MapState::HasFinishedTask() const {
  Reactor::AssertHeld();
  return finished_ ? !finished_->tasks.empty()
                   : !in_order_.empty() && in_order_.front()->done();
}

bool MapState::HasNext() const {
  return HasFinishedTask() || !ready_.empty() || (in_flight() == 0 && !source_);
}

bool MapState::CanRefill() const {
  const MapState* earlier = earlier_stage();
  if (earlier == nullptr) return WantsItems();
  return (WantsItems() && earlier->HasNext()) || earlier->CanRefill();
}

void MapState::Refill() {
  if (MapState* earlier = earlier_stage()) earlier->Refill();
  if (WantsItems()) {
    // An item must not stay unsent while the source waits for the next.
    const bool may_block = source_->may_block();
    const Deadline enough = Clock::now() + kLongestRefill;
    while (source_ && in_flight() < tiny_bound_) {
      if (const MapState* earlier = earlier_stage()) {
        const Reactor::Lock lock = Reactor::Acquire();
        if (!earlier->HasNext()) break;
      }
      TakeItem();
      if (!last_was_tiny_ || may_block || Clock::now() > enough) {
        SubmitUnsent();
        if (in_flight() >= bound_) break;
      }
    }
  }
  // This also covers items that were taken before the source threw.
  SubmitUnsent();
}

void MapState::TakeItem() {
  const bool taken = source_->Next([&](const absl::StatusOr<Call>& call) {
    TaskPtr task =
        call.ok() ? Task::Make(*call, options_.task, pool_->options(), batcher_)
                  : Task::Failed(call.status());
    task->map_index = taken_++;
    last_was_tiny_ = task->can_share_packet();
    unsent_.push_back(std::move(task));
  });
  if (!taken) source_ = nullptr;
  if (batcher_ == nullptr) return;
  // A batch cannot grow at the end of the range, nor past a small bound.
  const bool window_full = in_flight() >= bound_ &&
                           std::cmp_less(bound_, batcher_->options().max_batch);
  if (taken && !window_full) return;
  SubmitUnsent();
  const Reactor::Lock lock = Reactor::Acquire();
  pool_->Hurry(*batcher_);
}

void MapState::SubmitUnsent() {
  if (unsent_.empty()) return;
  Reactor::Lock lock = Reactor::Acquire();
  for (const TaskPtr& task : unsent_) {
    task->report_to = finished_;
    if (finished_) {
      in_any_order_.insert(task);
    } else {
      in_order_.push_back(task);
    }
  }
  const bool open = pool_->CheckOpen().ok();
  pool_->Submit(unsent_);
  unsent_.clear();
  ReadBounds();
  lock.unlock();
  if (!open) source_ = nullptr;
}

void MapState::WaitForProgress() {
  Reactor::Lock lock = Reactor::Acquire();
  // Without an earlier stage, Refill has just taken all that it may.
  const bool is_stage = earlier_stage() != nullptr;
  Reactor::Get().RunUntil(
      lock, [&] { return HasFinishedTask() || (is_stage && CanRefill()); },
      kNever);
  while (finished_ && !finished_->tasks.empty()) {
    ready_.push_back(finished_->tasks.front());
    ready_.back()->StopReporting();
    in_any_order_.erase(ready_.back());
  }
  while (!in_order_.empty() && in_order_.front()->done()) {
    ready_.push_back(std::move(in_order_.front()));
    in_order_.pop_front();
  }
  ReadBounds();
}

}  // namespace tine::internal
