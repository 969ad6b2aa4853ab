#include "tine/launcher/pool/internal/parent/task_queue.h"

#include <algorithm>
#include <utility>

namespace tine::internal {

void TaskQueue::PushBack(TaskPtr task) {
  std::deque<TaskPtr>& queue = queues_[task->worker];
  queue.push_back(std::move(task));
  ++size_;
}

void TaskQueue::PushFront(TaskPtr task) {
  if (task->is_batch()) batches_.insert(task.get());
  std::deque<TaskPtr>& queue = queues_[task->worker];
  queue.push_front(std::move(task));
  ++size_;
}

const Task* TaskQueue::Peek(QueueId queue) {
  const auto found = queues_.find(queue);
  if (found == queues_.end()) return nullptr;
  std::deque<TaskPtr>& tasks = found->second;
  while (!tasks.empty() && tasks.front()->done()) {
    batches_.erase(tasks.front().get());
    tasks.pop_front();
  }
  return tasks.empty() ? nullptr : tasks.front().get();
}

TaskPtr TaskQueue::Pop(QueueId queue) {
  std::deque<TaskPtr>& tasks = queues_[queue];
  TaskPtr task = std::move(tasks.front());
  tasks.pop_front();
  batches_.erase(task.get());
  --size_;
  return task;
}

size_t TaskQueue::CountWithItems() const {
  size_t count = size_;
  for (const Task* batch : batches_) {
    if (batch->done()) continue;
    count +=
        std::ranges::count_if(
            batch->items, [](const TaskPtr& item) { return !item->done(); }) -
        1;
  }
  return count;
}

std::vector<TaskPtr> TaskQueue::TasksIn(QueueId queue) const {
  std::vector<TaskPtr> tasks;
  if (const auto found = queues_.find(queue); found != queues_.end()) {
    for (const TaskPtr& task : found->second) {
      if (!task->done()) tasks.push_back(task);
    }
  }
  return tasks;
}

std::vector<TaskPtr> TaskQueue::AllTasks() const {
  std::vector<TaskPtr> tasks;
  for (const auto& [queue, ignored] : queues_) {
    for (TaskPtr& task : TasksIn(queue)) tasks.push_back(std::move(task));
  }
  return tasks;
}

}  // namespace tine::internal
