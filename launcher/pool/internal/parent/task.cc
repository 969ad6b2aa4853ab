#include "tine/launcher/pool/internal/parent/task.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/pool/internal/parent/batcher.h"

namespace tine::internal {

TaskPtr Task::Make(const Call& call, const TaskOptions& options,
                   const PoolOptions& defaults,
                   std::shared_ptr<Batcher> batcher) {
  if (batcher && options.worker) {
    return Failed(absl::InvalidArgumentError(
        "An item of a batched function cannot ask for a worker"));
  }
  if (batcher && !batcher->status().ok()) return Failed(batcher->status());
  auto task = std::make_shared<Task>();
  task->name = options.name;
  task->timeout = options.timeout.value_or(defaults.task_timeout);
  task->retries_left = options.retries.value_or(defaults.retries);
  task->worker = options.worker;
  if (task->timeout <= absl::ZeroDuration() || task->retries_left < 0) {
    return Failed(absl::InvalidArgumentError(
        "A task's timeout must be positive, and its retries 0 or more"));
  }
  // An attempt may write to its arguments, and the next must not see that. Any
  // item may be attempted again, if its batch fails.
  const Destination destination = batcher || task->retries_left > 0
                                      ? Destination::kReadersInTurn
                                      : Destination::kOneReader;
  absl::StatusOr<Message> message =
      batcher ? EncodeMessage(destination, call.write_arguments)
              : EncodeCall(call, destination);
  if (!message.ok()) return Failed(message.status());
  task->call = *std::move(message);
  task->batcher = std::move(batcher);
  return task;
}

TaskPtr Task::Failed(absl::Status error) {
  auto task = std::make_shared<Task>();
  task->result.Set(std::move(error));
  return task;
}

void Task::DropEndedItems() {
  std::erase_if(items, [](const TaskPtr& item) { return item->done(); });
  if (items.empty()) return;
  // A batch's crash or timeout reaches the user only when it has one item, and
  // so is described as that item's.
  id = items.front()->id;
  name = items.front()->name;
  timeout = absl::InfiniteDuration();
  for (const TaskPtr& item : items) timeout = std::min(timeout, item->timeout);
}

bool Task::is_assigned() const {
  const TaskPtr call_of_batch = batch.lock();
  return (call_of_batch ? call_of_batch->assigned_to : assigned_to).has_value();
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
