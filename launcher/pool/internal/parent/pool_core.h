// The state behind a PoolHandle: a queue of tasks, and a slot for each worker,
// which the pool fills again when that worker exits. Every method needs the
// reactor's lock, except where it says otherwise. The destructor must not have
// it.
//
// Only the constructor throws. Tasks move between lists that allocate nothing,
// and any other allocation that fails ends one task, or one start of a worker.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_POOL_CORE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_POOL_CORE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/transport/spinner.h"
#include "tine/launcher/pool/internal/parent/batcher.h"
#include "tine/launcher/pool/internal/parent/callback_thread.h"
#include "tine/launcher/pool/internal/parent/task.h"
#include "tine/launcher/pool/internal/parent/task_queue.h"
#include "tine/launcher/pool/internal/parent/worker.h"
#include "tine/launcher/pool/options.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

class PoolCore final : public std::enable_shared_from_this<PoolCore>,
                       private Worker::Owner {
 public:
  PoolCore(PoolOptions options, WorkerPlan worker_plan);

  // Does not need the lock.
  const PoolOptions& options() const { return options_; }

  // OK if the pool takes tasks from the calling thread; otherwise the reason
  // why not. A closing pool still takes them from a future's callback.
  absl::Status CheckOpen() const;
  bool is_open(bool in_callback = InTaskCallback()) const;
  bool full() const {
    return options_.max_queued != 0 && queue_.size() >= options_.max_queued;
  }

  // Queues the task, even if the queue is full. A task that is refused is done
  // at once, with the error and no id. Call Dispatch after the last one.
  void Enqueue(const TaskPtr& task);
  // Sends queued tasks to the idle workers.
  void Dispatch();
  // Takes the results that the workers have posted, before they say so. That
  // saves a busy map their system calls. `again_soon` is false before a sleep.
  void CollectResults(bool again_soon);
  // Stands in for every task that could not be allocated. It is done.
  const TaskPtr& unallocated_task();
  // Has the items that now wait in `batcher` wait for no others.
  void Hurry(Batcher& batcher);
  // Cancels a task of this pool that is not done.
  void Cancel(const TaskPtr& task);
  // Cancels those of a map's `tasks` that have not started, even if a worker
  // has been sent them. The others will not be retried.
  void CancelUnstarted(const MapTasks& tasks);
  // Schedules the callbacks of a task that is done. Closing the pool waits for
  // them.
  void ScheduleCallbacks(const TaskPtr& task);

  // Returns an error if a new worker's launch fails at once.
  absl::Status Resize(int size);
  void RequestClose();
  void RequestStop(absl::Duration grace);

  // Whether every worker has finished its setup or has been given up.
  bool all_started() const;
  // Whether a close or a stop is complete: the workers have exited, and the
  // callbacks have run.
  bool ended(bool in_callback = InTaskCallback()) const;
  // Hands over the plan, for the caller to destroy without the lock. Call it
  // only once ended() is true.
  WorkerPlan TakeWorkerPlan() { return std::exchange(worker_plan_, {}); }
  // The error of the first slot that was given up, or OK.
  const absl::Status& start_failure() const { return start_failure_; }

  int size() const { return size_; }
  // About how many tasks one worker is sent at a time.
  size_t tasks_per_packet() const { return tasks_per_packet_; }
  // Waits until `task` is done, or returns false at `deadline`. It may poll
  // briefly before it sleeps.
  bool Await(Reactor::Lock& lock, const Task& task, Deadline deadline);
  // That polling alone, which is done only for a quick task that a worker has.
  // It releases `lock` meanwhile.
  void SpinFor(Reactor::Lock& lock, const Task& task);
  PoolCounters counters() const;
  std::vector<pid_t> worker_pids() const;
  const std::shared_ptr<FinishedList>& finished() const { return finished_; }

 private:
  // Counts the starts that went wrong since a slot's worker was last ready: its
  // setup failed or crashed; it was killed from outside; or the system had no
  // room for a process.
  struct FailedStarts {
    int failed = 0;
    int killed = 0;
    int refused = 0;
  };

  struct Slot {
    std::unique_ptr<Worker> worker;
    FailedStarts failed_starts;
    // Not OK once the pool has stopped trying to start a worker here.
    absl::Status given_up;
    Reactor::Timer retry;
  };

  enum class Phase : uint8_t { kOpen, kClosing, kEnding };

  void OnResult(const TaskPtr& task, absl::StatusOr<Message>&& result) override;
  void OnShortResult(Task& run, std::string_view body) override;
  void OnItemResult(const TaskPtr& batch, size_t position,
                    absl::StatusOr<Message> result) override;
  void OnCrash(TaskPtr task, const absl::Status& cause) override;
  void OnNotStarted(TaskPtr task) override;
  void OnProgress(Worker& worker) override;
  void OnExit(Worker& worker) override;

  absl::Status CheckWorker(const Task& task) const;
  // Ends a task, and so every unanswered item of a run, with `cause`.
  void Fail(const TaskPtr& task, const absl::Status& cause);
  void GiveRunsToAwakeWorkers();
  void AssignTasks(Worker& worker);
  // Takes from `queue` the tasks of one packet, with at most `room` items.
  TaskList TakePacket(TaskQueue::QueueId queue, size_t room);
  bool IsIdle(int index) const;
  void SetIdle(int index, bool idle);
  absl::Status StartWorker(int index);
  void CountFailedStart(int index, absl::Status cause,
                        int FailedStarts::* kind);
  void StartWorkerLater(int index, const absl::Status& cause);
  void FailQueued(TaskQueue::QueueId queue, const absl::Status& cause);
  // Fails every task and item that waits.
  void FailAllWaiting(const absl::Status& cause);
  void FailIfNoWorkerIsLeft();
  void EndIfClosed();
  void ScheduleExitCallback(const WorkerExit& exit);
  static absl::Status StoppedError(pid_t pid);
  void TraceQueue();

  absl::Status AddItem(const TaskPtr& item);
  // Of the batchers whose batch is due, the one with the oldest item; or null.
  Batcher* DueBatcher() const;
  // Makes that batch and puts it first in the queue, unless an older task is
  // there. Call it only for a free worker, so that batches grow until then.
  void QueueDueBatch();
  // Call this when a batcher's items have changed. It drops the empty batchers,
  // and sets the timer for the next batch.
  void UpdateBatchers();
  void CancelItem(const TaskPtr& item, const absl::Status& cause);
  // Ends a batch. Items that have no result run again in halves, or fail.
  void OnBatchResult(Task& batch, const absl::Status& status);
  // Queues the halves of a batch of more than one item.
  absl::Status QueueHalves(const std::vector<TaskPtr>& items);

  const PoolOptions options_;
  WorkerPlan worker_plan_;
  Phase phase_ = Phase::kOpen;

  // By worker index. After the pool shrinks, those from `size_` on are empty,
  // or soon will be.
  std::deque<Slot> slots_;
  int size_ = 0;
  int processes_ = 0;
  // The indices of the workers that are ready and have no task, highest first.
  // It has room for every slot.
  std::vector<int> idle_;
  size_t tasks_per_packet_ = 1;
  const size_t cpus_;
  Spinner spinner_;
  absl::Status start_failure_;
  absl::Status failure_;

  TaskQueue queue_;
  // The batched functions that have items waiting.
  std::vector<std::shared_ptr<Batcher>> batchers_;
  Reactor::Timer batch_timer_;
  TaskId next_id_ = 1;
  size_t unfinished_ = 0;
  size_t pending_callbacks_ = 0;
  // A callback that closes its own pool cannot wait for callbacks.
  bool waits_for_callbacks_ = true;
  std::shared_ptr<FinishedList> finished_ = std::make_shared<FinishedList>();
  TaskPtr unallocated_task_ = std::make_shared<Task>();
  PoolCounters totals_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_POOL_CORE_H_
