// One task, from its submission to its result; or several items of a map's run.
// Once it has been submitted, reading or changing it needs the reactor's lock.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/ready_flag.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/internal/parent/linked_list.h"
#include "tine/launcher/pool/internal/parent/run.h"
#include "tine/launcher/pool/options.h"
#include "tine/launcher/process/internal/call/call_message.h"

namespace tine::internal {

class Batcher;
class PoolCore;

using TaskPtr = std::shared_ptr<Task>;

struct FinishedList;
struct MapTasks;

// A future's callback. It is made in a list of its own and spliced from there,
// so that the end of a task allocates nothing.
struct CallbackJob {
  TaskCallback callback;
  // These two are set once the task has ended. `after` runs under the reactor's
  // lock when the callback has returned.
  TaskPtr task = nullptr;
  absl::AnyInvocable<void()> after = nullptr;
};
using CallbackJobs = std::list<CallbackJob>;

struct Task {
  // A blank task, or null if there is no memory for one.
  static TaskPtr New();

  // Encodes the call; or, with a `function`, only its arguments, as an item for
  // that batched function. Call it without the reactor's lock. If encoding
  // fails or the options are wrong, the task is done at once, with that error.
  void Encode(const Call& what, const TaskOptions& options,
              const PoolOptions& defaults, std::shared_ptr<Batcher> function);

  // The part of Encode that reads the options. It may throw std::bad_alloc.
  absl::Status SetOptions(const TaskOptions& options,
                          const PoolOptions& defaults);

  bool done() const { return result.has_value(); }

  // How many of its items have no result yet. An ordinary task has one item.
  size_t unanswered() const { return item_count - answered; }
  // Whether this is all of a run that could take no more items. More such are
  // then about to come.
  bool is_full_run() const {
    return run && run->full() && unanswered() == run->size();
  }
  // For a run: counts one more item as answered, and gives its index in the
  // map.
  size_t AnswerNext() {
    retries_left = retries;
    deaths_before_start = 0;
    return map_index + answered++;
  }
  // For a run: keeps the items that have results and `more` others, and returns
  // a new task with the rest, which follows this one in its map. Gives null,
  // and changes nothing, if there is no memory.
  TaskPtr Split(size_t more);

  // Whether the task may be sent along with others, and wait behind them at a
  // busy worker. One with a timeout may not, since its timer starts when it is
  // sent.
  bool can_share_packet() const {
    return IsTiny(call) && !worker && !is_batch() &&
           timeout == absl::InfiniteDuration();
  }

  // Whether this is a call of a batched function. Such a task has no future,
  // and is not counted: its items are the tasks that the user sees.
  bool is_batch() const { return !items.empty(); }

  // For a batch that no worker has: forgets the items that have ended, and
  // takes its id, name and timeout from the rest.
  void DropEndedItems();

  // The worker that has been sent this task, or the batch that it is in.
  std::optional<int> holder() const;

  // "task 7", or "task 7 (name)". For a run, its first unanswered item.
  std::string Describe() const;

  // Removes the task from `report_to`, and keeps it from being added later.
  void StopReporting();

  // For a run, these two are those of its first item.
  TaskId id = 0;
  size_t map_index = 0;
  Message call;
  std::string name;
  absl::Duration timeout;
  int retries = 0;
  int retries_left = 0;
  // The index of the worker that the task asked for, if it did.
  std::optional<int> worker;

  std::weak_ptr<PoolCore> pool;
  // The index of the worker that the task has been sent to, if any.
  std::optional<int> assigned_to;
  // The number of its first unanswered item among those sent to that worker
  // (see mailbox.h), and how many results the worker still owes for it.
  uint64_t sequence = 0;
  size_t awaited = 0;
  // How many workers died with this task next in their queue, before they could
  // start it.
  int deaths_before_start = 0;

  // For an item: its function, and its batch once it has been put in one.
  std::shared_ptr<Batcher> batcher;
  std::weak_ptr<Task> batch;
  // For an item: when it has waited long enough for others to join it.
  Deadline due;
  // For a batch: its items, some of which may have ended.
  std::vector<TaskPtr> items;

  // For a run: where its items and their results are, and its map's list of
  // tasks while the map lives. Its own `result` only marks it as done.
  std::shared_ptr<Run> run;
  MapTasks* map = nullptr;
  size_t item_count = 1;
  size_t answered = 0;

  HeldResult result;
  CallbackJobs callbacks;
  std::shared_ptr<FinishedList> report_to;

  // The task's place in the pool's queue, a batcher or a worker; in
  // `report_to`; and in its map, where it needs the lock only while it is sent.
  Link<Task> pool_link;
  Link<Task> finished_link;
  Link<Task> map_link;
};

using TaskList = LinkedList<Task, &Task::pool_link>;
struct MapTasks : LinkedList<Task, &Task::map_link> {};

// Tasks that have ended, in the order in which they did, until TakeFinished or
// an unordered map takes them.
struct FinishedList {
  LinkedList<Task, &Task::finished_link> tasks;
  ReadyFlag flag;
};

// Adds a task that is done to its `report_to`, if it has one.
void Report(const TaskPtr& task);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_TASK_H_
