#include "tine/launcher/pool/internal/parent/map/map_state.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <new>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/serialization/internal/flat_coder.h"

namespace tine::internal {
namespace {

constexpr size_t kItemsPerWorker = 4;
constexpr size_t kPacketsPerWorker = 8;
constexpr size_t kMostItemsPerWorker = 1024;

// A slow source must not hold back the items, or the results, that are there.
constexpr std::chrono::microseconds kLongestRefill(200);

// Reading the clock costs as much as taking a tiny item, so it is read seldom,
// and whenever the kernel's tick says that an item was slow.
class RefillTimer {
 public:
  // Call it after each item.
  bool IsLate() {
    constexpr size_t kItemsBetweenReads = 32;
    timespec tick{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &tick);
    ++items_;
    if (std::exchange(tick_, tick.tv_nsec) != tick.tv_nsec ||
        std::has_single_bit(items_) || items_ % kItemsBetweenReads == 0) {
      late_ = Clock::now() > enough_;
    }
    return late_;
  }

 private:
  const Deadline enough_ = Clock::now() + kLongestRefill;
  size_t items_ = 0;
  int64_t tick_ = 0;
  bool late_ = false;
};

}  // namespace

MapState::MapState(std::shared_ptr<PoolCore> pool,
                   std::shared_ptr<Batcher> batcher, MapOptions options,
                   bool ordered, std::unique_ptr<MapSource> source)
    : pool_(std::move(pool)),
      batcher_(std::move(batcher)),
      options_(std::move(options)),
      source_(std::move(source)),
      is_stage_(earlier_stage() != nullptr),
      finished_(ordered ? nullptr : std::make_shared<FinishedList>()) {
  const Reactor::Lock lock = Reactor::Acquire();
  ReadBounds();
}

MapState::~MapState() {
  const Reactor::Lock lock = Reactor::Acquire();
  for (const TaskPtr& task : sent_) task->StopReporting();
  pool_->CancelUnstarted(sent_);
  if (watches_) pool_->CollectResults(/*again_soon=*/false);
  for (const TaskPtr& task : sent_) task->map = nullptr;
  Reactor::Get().Notify();
}

void MapState::ReadBounds() {
  // A run's items cannot have timers or queues of their own.
  const TaskOptions& task = options_.task;
  const bool has_runs = !batcher_ && !task.worker &&
                        task.timeout.value_or(pool_->options().task_timeout) ==
                            absl::InfiniteDuration();
  run_length_ = has_runs ? pool_->tasks_per_packet() : 1;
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
    tiny_bound_ = std::min(kPacketsPerWorker * pool_->tasks_per_packet(),
                           kMostItemsPerWorker) *
                  pool_->size();
  }
}

bool MapState::Advance(size_t& index) {
  if (!current_has_more()) current_ = nullptr;
  if (!current_ || WantsItems() || is_stage_) Refill();
  if (current_) {
    ++given_;
    index = current_->map_index + ++position_;
    return true;
  }
  while (ready_.empty()) {
    if (in_flight() == 0 && !source_) return false;
    if (in_flight() == 0 && out_of_memory_) return SkipItem(index);
    WaitForProgress();
    if (ready_.empty()) Refill();
  }
  current_ = ready_.PopFront();
  position_ = 0;
  ++given_;
  index = current_->map_index;
  return true;
}

bool MapState::SkipItem(size_t& index) {
  if (source_->Next([](const absl::StatusOr<Call>& /*call*/) {})) {
    ++given_;
    index = taken_++;
    return true;
  }
  source_ = nullptr;
  return false;
}

// The pool is finished with an ordinary task or a run, so those need no lock.
absl::Status MapState::ReadCurrent(const ValueReader* read) {
  if (current_ == nullptr) return OutOfMemoryError();
  if (position_ < current_->answered) {
    return current_->run->ReadResult(current_->map_index + position_, read);
  }
  // The pool refused the whole run.
  if (current_->run) return current_->result.status();
  return HeldResult::Decode(TakeCurrent(), read);
}

HeldResult::Shared MapState::TakeCurrent() {
  const TaskPtr task = std::exchange(current_, nullptr);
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
  const size_t least =
      std::max(bound / 16, std::min(run_length_ - 1, bound / 8));
  return source_ && in_flight() + least < bound;
}

bool MapState::HasFinishedTask() const {
  Reactor::AssertHeld();
  return finished_ ? !finished_->tasks.empty()
                   : !sent_.empty() && sent_.front()->done();
}

bool MapState::HasNext() const {
  return HasFinishedTask() || !ready_.empty() || current_has_more() ||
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
    RefillTimer timer;
    const MapState* earlier = earlier_stage();
    while (source_ && in_flight() < tiny_bound_) {
      if (earlier != nullptr) {
        const Reactor::Lock lock = Reactor::Acquire();
        if (!earlier->HasNext()) break;
      }
      out_of_memory_ = !TakeItem();
      if (out_of_memory_) break;
      if (!last_was_tiny_ || may_block || timer.IsLate()) {
        SubmitUnsent();
        if (in_flight() >= bound_) break;
      } else if (const Task* last = unsent_.back();
                 last != nullptr && last->run && last->run->full()) {
        SubmitUnsent();
      }
    }
  }
  // This also covers items that were taken before the source threw.
  SubmitUnsent();
}

bool MapState::TakeItem() {
  if (spare_ == nullptr) spare_ = Task::New();
  if (spare_ == nullptr) return false;
  const bool taken = source_->Next([&](const absl::StatusOr<Call>& call) {
    if (call.ok() && AddToRun(*call)) return;
    TaskPtr task = std::move(spare_);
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

bool MapState::AddToRun(const Call& call) {
  if (run_length_ == 1 || !last_was_tiny_) return false;
  Task* last = unsent_.back();
  const bool added = last != nullptr && last->run && !last->run->full()
                         ? last->run->Add(call.write_arguments)
                         : StartRun(call);
  if (!added) return false;
  ++unsent_.back()->item_count;
  ++taken_;
  return true;
}

bool MapState::StartRun(const Call& call) try {
  // A source that may block has its items sent one by one.
  if (source_->may_block()) return false;
  // A run is costly to make in vain for each item of a kind that is never flat.
  if (FlatBuffer buffer; EncodeFlat(call.write_arguments, buffer).empty()) {
    return false;
  }
  const absl::StatusOr<Message> first = EncodeCall(
      {call.thunk, call.function, WriterOf()}, Destination::kOneReader);
  if (!first.ok() || !IsFlat(first->body) ||
      !spare_->SetOptions(options_.task, pool_->options()).ok()) {
    return false;
  }
  auto run = std::make_shared<Run>(first->body, taken_, run_length_);
  if (!run->Add(call.write_arguments)) return false;
  spare_->run = std::move(run);
  spare_->map = &sent_;
  spare_->map_index = taken_;
  spare_->item_count = 0;
  unsent_.PushBack(std::move(spare_));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void MapState::SubmitUnsent() {
  if (unsent_.empty()) return;
  Reactor::Lock lock = Reactor::Acquire();
  if (run_length_ > 1) Watch();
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

void MapState::Watch() {
  watches_ = true;
  pool_->CollectResults(/*again_soon=*/true);
}

void MapState::WaitForProgress() {
  Reactor::Lock lock = Reactor::Acquire();
  // Without an earlier stage, Refill has just taken all that it may.
  const bool awaits_stage = earlier_stage() != nullptr;
  if (!HasFinishedTask() && !sent_.empty() && sent_.front()->run) {
    Watch();
    if (!HasFinishedTask()) pool_->SpinFor(lock, *sent_.front());
  }
  if (!HasFinishedTask() && std::exchange(watches_, false)) {
    pool_->CollectResults(/*again_soon=*/false);
  }
  Reactor::Get().RunUntil(
      lock, [&] { return HasFinishedTask() || (awaits_stage && CanRefill()); },
      kNever);
  while (finished_ && !finished_->tasks.empty()) {
    ready_.PushBack(sent_.Remove(*finished_->tasks.front()));
    ready_.back()->StopReporting();
  }
  while (!finished_ && HasFinishedTask()) ready_.PushBack(sent_.PopFront());
  ReadBounds();
}

}  // namespace tine::internal
