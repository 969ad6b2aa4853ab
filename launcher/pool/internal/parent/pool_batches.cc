// The part of PoolCore that gathers the items of batched functions into calls,
// and runs the halves of a call that failed.

#include <algorithm>
#include <new>
#include <optional>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/pool/internal/parent/batch_splitter.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine::internal {
namespace {

bool AllItemsDone(const Task& batch) {
  // From the back, since results come in order.
  return std::all_of(batch.items.rbegin(), batch.items.rend(),
                     [](const TaskPtr& item) { return item->done(); });
}

}  // namespace

absl::Status PoolCore::AddItem(const TaskPtr& item) try {
  Reactor::AssertHeld();
  if (item->batcher->size() == 0) batchers_.push_back(item->batcher);
  item->batcher->Add(item);
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void PoolCore::Hurry(Batcher& batcher) {
  Reactor::AssertHeld();
  if (batcher.size() > 0) batcher.Hurry();
  Dispatch();
}

Batcher* PoolCore::DueBatcher() const {
  Batcher* oldest = nullptr;
  for (const std::shared_ptr<Batcher>& batcher : batchers_) {
    // A closing pool waits for no more items.
    const bool due = phase_ != Phase::kOpen || batcher->due() <= Clock::now();
    if (due &&
        (oldest == nullptr || batcher->first_id() < oldest->first_id())) {
      oldest = batcher.get();
    }
  }
  return oldest;
}

void PoolCore::QueueDueBatch() {
  Reactor::AssertHeld();
  Batcher* batcher = DueBatcher();
  const Task* first = queue_.Peek(std::nullopt);
  if (batcher == nullptr ||
      (first != nullptr &&
       (first->is_batch() || first->id < batcher->first_id()))) {
    return;
  }
  const absl::Status made =
      CatchOutOfMemory([&] { queue_.PushFront(batcher->TakeBatch()); });
  if (!made.ok()) OnResult(batcher->PopFront(), made);
  UpdateBatchers();
}

void PoolCore::UpdateBatchers() {
  Reactor::AssertHeld();
  std::erase_if(batchers_, [](const std::shared_ptr<Batcher>& batcher) {
    return batcher->size() == 0;
  });
  Deadline next = kNever;
  for (const std::shared_ptr<Batcher>& batcher : batchers_) {
    // A batch that is due already goes when a worker is next free.
    const Deadline due = batcher->due();
    if (!idle_.empty() || due > Clock::now()) next = std::min(next, due);
  }
  if (next != batch_timer_.when()) {
    batch_timer_.Set(next, [this] { Dispatch(); });
  }
}

void PoolCore::CancelItem(const TaskPtr& item, const absl::Status& cause) {
  Reactor::AssertHeld();
  const TaskPtr batch = item->batch.lock();
  OnResult(item, cause);
  if (batch == nullptr) {
    item->batcher->Remove(*item);
    UpdateBatchers();
  } else if (AllItemsDone(*batch)) {
    Cancel(batch);
  }
}

void PoolCore::OnItemResult(const TaskPtr& batch, size_t position,
                            absl::StatusOr<Message> result) {
  Reactor::AssertHeld();
  if (position >= batch->items.size()) return;
  if (!batch->items[position]->done()) {
    OnResult(batch->items[position], std::move(result));
  }
  // The batch ends with its last item, so that a crash of the worker from here
  // on has nothing to run again.
  if (AllItemsDone(*batch)) OnBatchResult(*batch, absl::OkStatus());
}

void PoolCore::OnBatchResult(Task& batch, const absl::Status& status) {
  Reactor::AssertHeld();
  batch.result.Set(Message());
  const std::vector<TaskPtr> items = std::exchange(batch.items, {});
  absl::Status cause = status;
  if (!status.ok() && phase_ != Phase::kEnding && failure_.ok() &&
      items.size() > 1) {
    cause = QueueHalves(items);
    if (cause.ok()) return;
  }
  for (const TaskPtr& item : items) {
    if (item->done()) continue;
    if (cause.ok()) {
      cause = CatchOutOfMemory([] {
        return absl::DataLossError("A worker gave no result for an item");
      });
    }
    OnResult(item, cause);
  }
}

absl::Status PoolCore::QueueHalves(const std::vector<TaskPtr>& items) try {
  // A new splitter each time, so that it never lowers the batch size: a server
  // has no log in which to say so, and no next run to start again at the full
  // size.
  BatchSplitter splitter(std::ssize(items), size_);
  splitter.SplitFailed({.items = {0, std::ssize(items)}});
  std::vector<TaskPtr> halves;
  while (const std::optional<BatchSplitter::Batch> half =
             splitter.TakeRetry()) {
    halves.push_back(items.front()->batcher->MakeBatch(
        {items.begin() + half->items.begin, items.begin() + half->items.end}));
  }
  for (auto half = halves.rbegin(); half != halves.rend(); ++half) {
    if (*half != nullptr) queue_.PushFront(*half);
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
