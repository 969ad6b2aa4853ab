#include "tine/launcher/pool/internal/parent/map_state.h"

#include <algorithm>
#include <chrono>

namespace tine::internal {
namespace {

constexpr size_t kItemsPerWorker = 4;
constexpr size_t kBatchesPerWorker = 8;

// A slow source must not hold back the items, or the results, that are there.
constexpr std::chrono::microseconds kLongestRefill(200);

}  // namespace

MapState::MapState(std::shared_ptr<PoolCore> pool, MapOptions options,
                   bool ordered, std::unique_ptr<MapSource> source)
    : pool_(std::move(pool)),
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
    if (!task->done() && !task->assigned_to) pool_->Cancel(task);
  };
  std::ranges::for_each(in_order_, drop);
  std::ranges::for_each(in_any_order_, drop);
  Reactor::Get().Notify();
}

void MapState::ReadBounds() {
  bound_ = tiny_bound_ = options_.max_in_flight;
  if (bound_ != 0) return;
  bound_ = tiny_bound_ = kItemsPerWorker * pool_->size();
  if (pool_->batch_size() > 1) {
    tiny_bound_ = kBatchesPerWorker * pool_->batch_size() * pool_->size();
  }
}

std::optional<size_t> MapState::Advance() {
  current_ = nullptr;
  // With a large bound, waiting for some room lets tasks go out together.
  if (source_ && in_flight() + tiny_bound_ / 16 < tiny_bound_) Refill();
  // The source may have thrown in the last call.
  SubmitUnsent();
  if (in_flight() == 0) return std::nullopt;
  if (ready_.empty()) WaitForResults();
  current_ = std::move(ready_.front());
  ready_.pop_front();
  ++given_;
  return current_->map_index;
}

// Needs no lock, since the task is done and no one else reads its result.
HeldResult::Shared MapState::TakeCurrent() {
  return std::exchange(current_, nullptr)->result.Take();
}

void MapState::Refill() {
  const Deadline enough = Clock::now() + kLongestRefill;
  while (source_ && in_flight() < tiny_bound_) {
    if (!source_->Next([&](const Call& call) {
          unsent_.push_back(Task::Make(call, options_.task, pool_->options()));
          unsent_.back()->map_index = taken_++;
        })) {
      source_ = nullptr;
    } else if (!unsent_.back()->can_batch() || Clock::now() > enough) {
      SubmitUnsent();
      if (in_flight() >= bound_) return;
    }
  }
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

void MapState::WaitForResults() {
  Reactor::Lock lock = Reactor::Acquire();
  Reactor::Get().RunUntil(
      lock,
      [&] {
        return finished_ ? !finished_->tasks.empty()
                         : in_order_.front()->done();
      },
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
