#include "tine/launcher/pool/internal/parent/batch_splitter.h"

#include <algorithm>
#include <utility>

namespace tine::internal {

bool BatchSplitter::SplitFailed(const Batch& batch) {
  if (batch.items.size() == 1) return false;
  QueueHalves(batch.items, std::make_shared<Split>(Split{
                               .larger_half = (batch.items.size() + 1) / 2}));
  return true;
}

void BatchSplitter::RecordSuccess(const Batch& batch) {
  if (batch.split == nullptr) {
    excess_failures_ = std::max(excess_failures_ - 1, -workers_);
    return;
  }
  Split& split = *batch.split;
  // A batch from before the size was lowered says nothing of the present size.
  if (++split.halves_succeeded < 2 || split.larger_half >= batch_size_) return;
  if (excess_failures_ <= 0) size_that_worked_ = 0;
  size_that_worked_ = std::max(size_that_worked_, split.larger_half);
  constexpr int kFailuresToLowerSize = 3;
  if (++excess_failures_ == kFailuresToLowerSize) {
    batch_size_ = size_that_worked_;
    excess_failures_ = 0;
  }
}

std::optional<BatchSplitter::Batch> BatchSplitter::TakeRetry() {
  while (!retries_.empty()) {
    Batch batch = std::move(retries_.front());
    retries_.pop_front();
    if (batch.items.size() <= batch_size_) return batch;
    QueueHalves(batch.items, nullptr);
  }
  return std::nullopt;
}

// Halves go to the front, so that one batch is followed down to a size that
// works before the next is begun.
void BatchSplitter::QueueHalves(ItemRange items,
                                const std::shared_ptr<Split>& split) {
  const int64_t middle = items.begin + items.size() / 2;
  retries_.push_front({{middle, items.end}, split});
  retries_.push_front({{items.begin, middle}, split});
}

}  // namespace tine::internal
