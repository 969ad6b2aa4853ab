// The tasks that wait for a worker, in order. It does no I/O and takes no lock,
// and only AddWorkers allocates.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "tine/launcher/pool/internal/parent/task.h"

namespace tine::internal {

// Tasks that ask for a particular worker wait in a queue for that worker's
// index. The others wait in one common queue, whose QueueId is empty.
class TaskQueue {
 public:
  using QueueId = std::optional<int>;

  // Makes sure that there is a queue for each index below `count`.
  void AddWorkers(size_t count);

  // A run counts as its unanswered items, which must not change while it is
  // queued.
  size_t size() const { return size_; }
  // Like size(), but a batch counts as its items that have not ended.
  size_t CountWithItems() const;

  void PushBack(TaskPtr task);
  // For a batch, and for a task that was taken from a worker before it
  // finished.
  void PushFront(TaskPtr task);

  // The first task of a queue, or null.
  Task* Peek(QueueId queue) { return ListOf(queue).front(); }
  // `task` must be queued.
  TaskPtr Remove(Task& task);

 private:
  TaskList& ListOf(QueueId queue) {
    return queue ? for_worker_[*queue] : common_;
  }

  TaskList common_;
  std::vector<TaskList> for_worker_;
  size_t size_ = 0;
  // How many of the tasks in `common_` are batches.
  size_t batches_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_
