#include "tine/launcher/pool/internal/parent/task_queue.h"

#include <algorithm>
#include <utility>

namespace tine::internal {

void TaskQueue::AddWorkers(size_t count) {
  if (count > for_worker_.size()) for_worker_.resize(count);
}

void TaskQueue::PushBack(TaskPtr task) {
  size_ += task->unanswered();
  TaskList& list = ListOf(task->worker);
  list.PushBack(std::move(task));
}

void TaskQueue::PushFront(TaskPtr task) {
  size_ += task->unanswered();
  if (task->is_batch()) ++batches_;
  TaskList& list = ListOf(task->worker);
  list.PushFront(std::move(task));
}

TaskPtr TaskQueue::Remove(Task& task) {
  size_ -= task.unanswered();
  if (task.is_batch()) --batches_;
  return ListOf(task.worker).Remove(task);
}

size_t TaskQueue::CountWithItems() const {
  size_t count = size_ - batches_;
  // Batches enter at the front, so this need not go far.
  size_t left = batches_;
  for (const TaskPtr& task : common_) {
    if (left == 0) break;
    if (task->is_batch()) --left;
    count += std::ranges::count_if(
        task->items, [](const TaskPtr& item) { return !item->done(); });
  }
  return count;
}

}  // namespace tine::internal
