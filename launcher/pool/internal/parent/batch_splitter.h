// Decides what to run again when a call on a batch of items fails as a whole.
// It does no I/O, and is not thread-safe.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_BATCH_SPLITTER_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_BATCH_SPLITTER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

namespace tine::internal {

// The items numbered from `begin` up to, but not including, `end`.
struct ItemRange {
  int64_t size() const { return end - begin; }
  bool empty() const { return end == begin; }

  int64_t begin = 0;
  int64_t end = 0;
};

// Splits a failed batch in halves, until the item at fault fails alone. If
// batches keep failing although both their halves succeed, as when they do not
// fit in memory, then no item is at fault, and it lowers the batch size.
class BatchSplitter {
 public:
  // What the two halves of a failed batch share.
  struct Split {
    int64_t larger_half = 0;
    int halves_succeeded = 0;
  };
  struct Batch {
    ItemRange items;
    std::shared_ptr<Split> split = nullptr;  // Null unless this is a half.
  };

  // `workers` is how many calls run at once. One event, such as a signal, can
  // fail that many, and must not lower the size in a job that was going well.
  BatchSplitter(int64_t batch_size, int workers)
      : batch_size_(batch_size), workers_(workers) {}

  // The most items that a new batch should have.
  int64_t batch_size() const { return batch_size_; }

  // Queues the halves of `batch` for TakeRetry, and returns true. Returns false
  // if the batch is a single item, which has therefore failed.
  bool SplitFailed(const Batch& batch);
  void RecordSuccess(const Batch& batch);

  // The next batch to run again, if any. Run these before new batches.
  std::optional<Batch> TakeRetry();

 private:
  void QueueHalves(ItemRange items, const std::shared_ptr<Split>& split);

  int64_t batch_size_;
  int workers_;
  std::deque<Batch> retries_;
  // Batches that failed although both halves succeeded, minus whole batches
  // that succeeded. It goes no lower than -workers_.
  int excess_failures_ = 0;
  // The largest of those halves since `excess_failures_` became positive.
  int64_t size_that_worked_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_BATCH_SPLITTER_H_
