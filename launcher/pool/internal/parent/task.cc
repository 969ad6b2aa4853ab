#include "tine/launcher/pool/internal/parent/task.h"

#include <algorithm>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/pool/internal/parent/batcher.h"

namespace tine::internal {

TaskPtr Task::New() try {
  return std::make_shared<Task>();
} catch (const std::bad_alloc&) {
  return nullptr;
}

void Task::Encode(const Call& what, const TaskOptions& options,
                  const PoolOptions& defaults,
                  std::shared_ptr<Batcher> function) {
  absl::Status status = CatchOutOfMemory([&]() -> absl::Status {
    // A call with no thunk is an item, whose batcher could not be allocated.
    if (what.thunk == nullptr && function == nullptr) return OutOfMemoryError();
    if (function && options.worker) {
      return absl::InvalidArgumentError(
          "An item of a batched function cannot ask for a worker");
    }
    if (function) TINE_RETURN_IF_ERROR(function->status());
    TINE_RETURN_IF_ERROR(SetOptions(options, defaults));
    // An attempt may write to its arguments, and the next must not see that.
    // Any item may be attempted again, if its batch fails.
    const Destination destination = function || retries_left > 0
                                        ? Destination::kReadersInTurn
                                        : Destination::kOneReader;
    absl::StatusOr<Message> message =
        function ? EncodeMessage(destination, what.write_arguments)
                 : EncodeCall(what, destination);
    if (!message.ok()) return message.status();
    call = *std::move(message);
    batcher = std::move(function);
    return absl::OkStatus();
  });
  if (!status.ok()) result.Set(std::move(status));
}

absl::Status Task::SetOptions(const TaskOptions& options,
                              const PoolOptions& defaults) {
  name = options.name;
  timeout = options.timeout.value_or(defaults.task_timeout);
  retries_left = retries = options.retries.value_or(defaults.retries);
  worker = options.worker;
  if (timeout > absl::ZeroDuration() && retries >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "A task's timeout must be positive, and its retries 0 or more");
}

TaskPtr Task::Split(size_t more) try {
  Reactor::AssertHeld();
  const size_t kept = answered + more;
  const auto rest = std::make_shared<Task>();
  rest->name = name;
  rest->id = id + kept;
  rest->map_index = map_index + kept;
  rest->item_count = std::exchange(item_count, kept) - kept;
  rest->timeout = timeout;
  rest->retries = retries;
  // What has happened to the first unanswered item goes with that item.
  rest->retries_left = more == 0 ? retries_left : retries;
  rest->deaths_before_start = more == 0 ? deaths_before_start : 0;
  rest->pool = pool;
  rest->run = run;
  rest->report_to = report_to;
  rest->map = map;
  if (map != nullptr) map->InsertAfter(*this, rest);
  return rest;
} catch (const std::bad_alloc&) {
  return nullptr;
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

std::optional<int> Task::holder() const {
  const TaskPtr call_of_batch = batch.lock();
  return call_of_batch ? call_of_batch->assigned_to : assigned_to;
}

std::string Task::Describe() const {
  if (name.empty()) return absl::StrCat("task ", id + answered);
  return absl::StrCat("task ", id + answered, " (", Printable(name), ")");
}

void Task::StopReporting() {
  Reactor::AssertHeld();
  const std::shared_ptr<FinishedList> list = std::move(report_to);
  if (!finished_link.listed()) return;
  const TaskPtr alive = list->tasks.Remove(*this);
  list->flag.Set(!list->tasks.empty());
}

void Report(const TaskPtr& task) {
  Reactor::AssertHeld();
  if (task->report_to == nullptr) return;
  FinishedList& list = *task->report_to;
  list.tasks.PushBack(task);
  list.flag.Set(true);
}

}  // namespace tine::internal
