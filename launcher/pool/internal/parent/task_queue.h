// The tasks that wait for a worker, in order. It does no I/O.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "tine/launcher/pool/internal/parent/task.h"

namespace tine::internal {

// There is one line for each worker that tasks ask for, and one for the tasks
// that any worker may run, which is named by an empty index.
class TaskQueue {
 public:
  using Line = std::optional<int>;

  size_t size() const { return size_; }

  void PushBack(TaskPtr task);
  // For a task that a worker gave back.
  void PushFront(TaskPtr task);

  // Null if the line is empty.
  const Task* Peek(Line line);
  // Only after Peek has found one.
  TaskPtr Pop(Line line);

  // Says that a task in the queue is done. It is dropped when it comes first.
  void CountOut() { --size_; }

  // They stay in the queue.
  std::vector<TaskPtr> TasksIn(Line line) const;
  std::vector<TaskPtr> AllTasks() const;

 private:
  std::map<Line, std::deque<TaskPtr>> lines_;
  size_t size_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_QUEUE_H_
