#include "tine/launcher/pool/internal/parent/task.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

TaskPtr Task::Make(const Call& call, const TaskOptions& options,
                   const PoolOptions& defaults) {
  auto task = std::make_shared<Task>();
  task->name = options.name;
  task->timeout = options.timeout.value_or(defaults.task_timeout);
  task->retries_left = options.retries.value_or(defaults.retries);
  task->worker = options.worker;
  if (task->timeout <= absl::ZeroDuration() || task->retries_left < 0) {
    task->result.Set(absl::InvalidArgumentError(
        "A task's timeout must be positive, and its retries 0 or more"));
    return task;
  }
  // A first attempt may write to its arguments, so a second needs new copies.
  absl::StatusOr<Message> message =
      EncodeCall(call, task->retries_left > 0 ? Destination::kReadersInTurn
                                              : Destination::kOneReader);
  if (message.ok()) {
    task->call = *std::move(message);
  } else {
    task->result.Set(message.status());
  }
  return task;
}

std::string Task::Describe() const {
  if (name.empty()) return absl::StrCat("task ", id);
  return absl::StrCat("task ", id, " (", Printable(name), ")");
}

void Task::StopReporting() {
  Reactor::AssertHeld();
  const std::shared_ptr<FinishedList> list = std::move(report_to);
  if (!listed_at) return;
  const auto position = *listed_at;
  listed_at.reset();
  list->tasks.erase(position);
  list->flag.Set(!list->tasks.empty());
}

void Report(const TaskPtr& task) {
  Reactor::AssertHeld();
  if (task->report_to == nullptr) return;
  FinishedList& list = *task->report_to;
  task->listed_at = list.tasks.insert(list.tasks.end(), task);
  list.flag.Set(true);
}

}  // namespace tine::internal
