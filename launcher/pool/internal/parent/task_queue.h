// The tasks that wait for a worker, in order. It does no I/O and takes no lock.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "tine/launcher/pool/internal/parent/task.h"

namespace tine::internal {

// Tasks that ask for a particular worker wait in a queue for that worker's
// index. The others wait in one common queue, whose QueueId is empty.
class TaskQueue {
 public:
  using QueueId = std::optional<int>;

  // How many tasks wait, not counting those that are done.
  size_t size() const { return size_; }

  // Like size(), but a batch counts as its items that have not ended.
  size_t CountWithItems() const;

  void PushBack(TaskPtr task);
  // For a batch, and for a task that was taken from a worker before it
  // finished.
  void PushFront(TaskPtr task);

  // The first task of a queue that is not done, or null.
  const Task* Peek(QueueId queue);
  // Removes the task that Peek has just found.
  TaskPtr Pop(QueueId queue);

  // Call this when a queued task ends, as by cancellation. It stops counting at
  // once, and is removed when it reaches the front.
  void ForgetDoneTask() { --size_; }

  // These two list the tasks that are not done, and leave them queued.
  std::vector<TaskPtr> TasksIn(QueueId queue) const;
  std::vector<TaskPtr> AllTasks() const;

 private:
  std::map<QueueId, std::deque<TaskPtr>> queues_;
  size_t size_ = 0;
  std::set<const Task*>
      batches_;  // Those of the queued tasks that are batches.
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_
