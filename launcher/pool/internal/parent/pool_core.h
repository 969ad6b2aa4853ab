// A pool: a queue of tasks, and a place for each worker that it keeps filled.
// Use it under the reactor's lock, which only its destructor does not need.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_POOL_CORE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_POOL_CORE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tine/launcher/pool/internal/parent/task.h"
#include "tine/launcher/pool/internal/parent/task_queue.h"
#include "tine/launcher/pool/internal/parent/worker.h"
#include "tine/launcher/pool/options.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

class PoolCore final : public std::enable_shared_from_this<PoolCore>,
                       private Worker::Owner {
 public:
  // What workers are made from. Destroy it without the lock.
  struct Recipe {
    LaunchPlan plan = {};
    std::optional<Message> setup = std::nullopt;
    std::shared_ptr<ForkServerLease> server = nullptr;
  };

  PoolCore(PoolOptions options, Recipe recipe);

  // Needs no lock.
  const PoolOptions& options() const { return options_; }

  // OK, or why a task from this thread would be refused.
  absl::Status CheckOpen() const;
  bool full() const {
    return options_.max_queued != 0 && queue_.size() >= options_.max_queued;
  }

  // Queues the tasks, however full it is. One that is refused gets the error
  // and no id; those that are done already are only reported.
  void Submit(absl::Span<const TaskPtr> tasks);
  // Only for a task of this pool that is not done.
  void Cancel(const TaskPtr& task);
  // For one that is.
  void ScheduleCallback(TaskPtr task, TaskCallback callback);

  // Returns the error if a worker cannot even be asked for.
  absl::Status Resize(int size);
  void RequestClose();
  void RequestStop(absl::Duration grace);

  // Whether no worker is still in its setup.
  bool settled() const;
  // Whether a close or a stop is complete.
  bool ended() const;
  // Only then.
  Recipe TakeRecipe() { return std::exchange(recipe_, {}); }
  // Why the first worker that was given up could not start.
  const absl::Status& start_failure() const { return start_failure_; }

  int size() const { return size_; }
  // About how many tasks one worker is sent at a time.
  size_t batch_size() const { return batch_size_; }
  // Waits for one of its tasks, without sleeping at first if that is quicker.
  bool Await(Reactor::Lock& lock, const Task& task, Deadline deadline);
  PoolCounters counters() const;
  std::vector<pid_t> worker_pids() const;
  const std::shared_ptr<FinishedList>& finished() const { return finished_; }

 private:
  // Starts that went wrong since a worker in one place was last ready.
  struct Setbacks {
    int failed = 0;
    int killed = 0;
    int refused = 0;
  };

  struct Place {
    std::unique_ptr<Worker> worker;
    Setbacks setbacks;
    absl::Status given_up;
    Reactor::Timer retry;
  };

  enum class Phase : uint8_t { kOpen, kClosing, kEnding };

  void OnResult(const TaskPtr& task, absl::StatusOr<Message> result) override;
  void OnCrash(TaskPtr task, const absl::Status& cause) override;
  void OnNotStarted(TaskPtr task) override;
  void OnProgress(Worker& worker) override;
  void OnExit(Worker& worker) override;

  absl::Status CheckWorker(const Task& task) const;
  void Dispatch();
  void Feed(Worker& worker);
  absl::Status Fill(int index);
  void CountFailedStart(int index, absl::Status cause, int Setbacks::* kind);
  void FillLater(int index, const absl::Status& cause);
  void FailQueued(const std::vector<TaskPtr>& tasks, const absl::Status& cause);
  void FailIfNoWorkerIsLeft();
  void EndIfClosed();

  const PoolOptions options_;
  Recipe recipe_;
  Phase phase_ = Phase::kOpen;

  // Those past `size_` are empty, or soon will be.
  std::deque<Place> places_;
  int size_ = 0;
  int processes_ = 0;
  std::set<int> idle_;
  size_t batch_size_ = 1;
  const size_t cpus_;
  // How many waits are to sleep at once, after a spin that was in vain. Each
  // miss doubles the next such rest, and each hit takes one off.
  int sleepy_waits_ = 0;
  int next_rest_ = 0;
  absl::Status start_failure_;
  absl::Status failure_;

  TaskQueue queue_;
  TaskId next_id_ = 1;
  size_t unfinished_ = 0;
  size_t pending_callbacks_ = 0;
  // A callback that closes its own pool cannot wait for callbacks.
  bool waits_for_callbacks_ = true;
  std::shared_ptr<FinishedList> finished_ = std::make_shared<FinishedList>();
  PoolCounters totals_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_POOL_CORE_H_
