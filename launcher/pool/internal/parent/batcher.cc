#include "tine/launcher/pool/internal/parent/batcher.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/process/internal/call/call_message.h"

namespace tine::internal {
namespace {

// Not the clock's zero, which would disarm a timer.
constexpr Deadline kLongAgo(Clock::duration(1));

// A timer's thread takes up to about this long to wake. An item is due that
// much early, so that its whole wait stays within `max_wait`.
constexpr absl::Duration kWakeUpTime = absl::Microseconds(200);

}  // namespace

Batcher::Batcher(const Call& call, BatchingOptions options,
                 const PoolOptions& pool)
    : options_(options), call_(EncodeCall(call, Destination::kManyReaders)) {
  if (options_.max_queued == 0) options_.max_queued = pool.max_queued;
  if (options.max_batch < 1 || options.max_wait < absl::ZeroDuration() ||
      DeadlineAfter(options.max_wait) == kNever) {
    call_ = absl::InvalidArgumentError(
        "`max_batch` must be at least 1, and `max_wait` finite and not "
        "negative");
  }
}

void Batcher::Add(TaskPtr item) {
  Reactor::AssertHeld();
  const absl::Duration wait =
      std::max(options_.max_wait - kWakeUpTime, options_.max_wait / 2);
  item->due = DeadlineAfter(wait);
  waiting_.PushBack(std::move(item));
}

TaskPtr Batcher::TakeBatch() {
  Reactor::AssertHeld();
  std::vector<TaskPtr> items;
  for (const TaskPtr& item : waiting_) {
    if (std::ssize(items) == options_.max_batch) break;
    items.push_back(item);
  }
  TaskPtr batch = MakeBatch(std::move(items));
  for (const TaskPtr& item : batch->items) Remove(*item);
  return batch;
}

Deadline Batcher::due() const {
  // A full queue takes no more items, so waiting for company would be in vain.
  const bool complete =
      std::cmp_greater_equal(size(), options_.max_batch) || full();
  return complete || first_id() <= hurried_through_ ? kLongAgo
                                                    : waiting_.front()->due;
}

TaskPtr Batcher::MakeBatch(std::vector<TaskPtr> items) const {
  auto batch = std::make_shared<Task>();
  batch->items = std::move(items);
  batch->DropEndedItems();
  if (batch->items.empty()) return nullptr;
  batch->call = *call_;
  for (const TaskPtr& item : batch->items) item->batch = batch;
  return batch;
}

}  // namespace tine::internal
