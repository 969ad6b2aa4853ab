#include "tine/launcher/pool/internal/parent/map/map_state.h"

#include <algorithm>
#include <chrono>

#include "tine/core/os/internal/out_of_memory.h"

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
  for (const TaskPtr& task : sent_) task->StopReporting();
  pool_->CancelUnstarted(sent_);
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
    if (in_flight() == 0 && out_of_memory_) return SkipItem();
    WaitForProgress();
    if (ready_.empty()) Refill();
  }
  current_ = ready_.PopFront();
  ++given_;
  return current_->map_index;
}

std::optional<size_t> MapState::SkipItem() {
  if (source_->Next([](const absl::StatusOr<Call>& /*call*/) {})) {
    ++given_;
    return taken_++;
  }
  source_ = nullptr;
  return std::nullopt;
}

HeldResult::Shared MapState::TakeCurrent() {
  const TaskPtr task = std::exchange(current_, nullptr);
  if (task == nullptr) return OutOfMemoryError();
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
                   : !sent_.empty() && sent_.front()->done();
}

bool MapState::HasNext() const {
  return HasFinishedTask() || !ready_.empty() ||
         (in_flight() == 0 && (!source_ || out_of_memory_));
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
      out_of_memory_ = !TakeItem();
      if (out_of_memory_) break;
      if (!last_was_tiny_ || may_block || Clock::now() > enough) {
        SubmitUnsent();
        if (in_flight() >= bound_) break;
      }
    }
  }
  // This also covers items that were taken before the source threw.
  SubmitUnsent();
}

bool MapState::TakeItem() {
  TaskPtr task = Task::New();
  if (task == nullptr) return false;
  const bool taken = source_->Next([&](const absl::StatusOr<Call>& call) {
    call.ok() ? task->Encode(*call, options_.task, pool_->options(), batcher_)
              : task->result.Set(call.status());
    task->map_index = taken_++;
    last_was_tiny_ = task->can_share_packet();
    unsent_.PushBack(std::move(task));
  });
  if (!taken) source_ = nullptr;
  if (batcher_ == nullptr) return true;
  // A batch cannot grow at the end of the range, nor past a small bound.
  const bool window_full = in_flight() >= bound_ &&
                           std::cmp_less(bound_, batcher_->options().max_batch);
  if (taken && !window_full) return true;
  SubmitUnsent();
  const Reactor::Lock lock = Reactor::Acquire();
  pool_->Hurry(*batcher_);
  return true;
}

void MapState::SubmitUnsent() {
  if (unsent_.empty()) return;
  Reactor::Lock lock = Reactor::Acquire();
  const bool open = pool_->is_open();
  while (const TaskPtr task = unsent_.PopFront()) {
    task->report_to = finished_;
    sent_.PushBack(task);
    pool_->Enqueue(task);
  }
  pool_->Dispatch();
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
    ready_.PushBack(sent_.Remove(*finished_->tasks.front()));
    ready_.back()->StopReporting();
  }
  while (!finished_ && HasFinishedTask()) ready_.PushBack(sent_.PopFront());
  ReadBounds();
}

}  // namespace tine::internal
