#include "tine/launcher/pool/internal/parent/task_queue.h"

#include <utility>

namespace tine::internal {

void TaskQueue::PushBack(TaskPtr task) {
  std::deque<TaskPtr>& line = lines_[task->worker];
  line.push_back(std::move(task));
  ++size_;
}

void TaskQueue::PushFront(TaskPtr task) {
  std::deque<TaskPtr>& line = lines_[task->worker];
  line.push_front(std::move(task));
  ++size_;
}

const Task* TaskQueue::Peek(Line line) {
  const auto found = lines_.find(line);
  if (found == lines_.end()) return nullptr;
  std::deque<TaskPtr>& tasks = found->second;
  while (!tasks.empty() && tasks.front()->done()) tasks.pop_front();
  return tasks.empty() ? nullptr : tasks.front().get();
}

TaskPtr TaskQueue::Pop(Line line) {
  std::deque<TaskPtr>& tasks = lines_[line];
  TaskPtr task = std::move(tasks.front());
  tasks.pop_front();
  --size_;
  return task;
}

std::vector<TaskPtr> TaskQueue::TasksIn(Line line) const {
  std::vector<TaskPtr> tasks;
  if (const auto found = lines_.find(line); found != lines_.end()) {
    for (const TaskPtr& task : found->second) {
      if (!task->done()) tasks.push_back(task);
    }
  }
  return tasks;
}

std::vector<TaskPtr> TaskQueue::AllTasks() const {
  std::vector<TaskPtr> tasks;
  for (const auto& [line, ignored] : lines_) {
    for (TaskPtr& task : TasksIn(line)) tasks.push_back(std::move(task));
  }
  return tasks;
}

}  // namespace tine::internal
