// One worker process, as its pool sees it: the tasks that it has been sent,
// what became of each, and their timeout. Every method needs the reactor's
// lock.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/internal/parent/task.h"
#include "tine/launcher/pool/this_worker.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

inline constexpr size_t kMostTasksPerPacket = 128;

class Worker {
 public:
  // The pool. Every assigned task comes back to it through OnResult, OnCrash or
  // OnNotStarted, unless the task is done by then.
  class Owner {
   public:
    virtual void OnResult(const TaskPtr& task,
                          absl::StatusOr<Message> result) = 0;
    // The result for the item at `position` in a batch that has not ended.
    virtual void OnItemResult(const TaskPtr& batch, size_t position,
                              absl::StatusOr<Message> result) = 0;
    virtual void OnCrash(TaskPtr task, const absl::Status& cause) = 0;
    // When several tasks come back, the last comes first, so that pushing each
    // to the front of the queue restores their order.
    virtual void OnNotStarted(TaskPtr task) = 0;
    // The worker may have room for more tasks.
    virtual void OnProgress(Worker& worker) = 0;
    // The worker's process has exited, and the owner should destroy the Worker.
    virtual void OnExit(Worker& worker) = 0;

   protected:
    ~Owner() = default;
  };

  static absl::StatusOr<std::unique_ptr<Worker>> Start(
      Owner& owner, const LaunchPlan& plan, WorkerInfo info,
      const std::optional<Message>& setup);

  Worker(Owner& owner, int index, Mailbox mailbox,
         std::shared_ptr<Child> process);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  int index() const { return index_; }
  pid_t pid() const { return process_->pid(); }
  // Whether the worker has finished its setup.
  bool ready() const { return ready_; }
  // Whether the worker has been told to exit, or killed.
  bool exiting() const { return exiting_; }
  bool idle() const { return assigned_.empty(); }
  // How many tasks the worker has finished or still has.
  int64_t tasks_taken() const {
    return finished_ + static_cast<int64_t>(assigned_.size());
  }

  // How many tasks to send in one packet, so that running them takes longer
  // than the round trip. It is 1 unless the last few tasks were tiny and quick.
  size_t TasksPerPacket() const;
  // How many more tasks to assign now. A worker may hold two packets of tiny
  // tasks, so that it has work while the next is on its way.
  size_t Room() const;

  // Sends tasks to the worker, and starts the timer of one that has a timeout.
  // All must pass Task::can_share_packet, unless there is just one and the
  // worker is idle.
  void Assign(std::vector<TaskPtr> tasks);

  // For a task that was just cancelled: takes it back if it has not started,
  // and kills the worker if it is running.
  void Interrupt(const Task& task);

  // Tells an idle worker to exit, and kills it if that takes longer than
  // `limit`.
  void RequestExit(absl::Duration limit);
  // Has the worker exit within `grace`. Returns its unfinished tasks, of which
  // the owner is told nothing more.
  std::vector<TaskPtr> Stop(absl::Duration grace);

  // For a worker that exited before it was ready: why it did, and whether it
  // was killed from outside rather than failing by itself.
  absl::Status StartFailure() const;
  bool WasKilled() const;

 private:
  struct Assignment {
    uint64_t sequence;
    TaskPtr task;
  };

  std::deque<Assignment>::iterator FindAssignment(uint64_t sequence);
  void OnFrame(Frame& frame);
  void OnExit();
  void OnTimeout();
  void WatchForStall();
  void CloseDescriptorsOf(uint64_t sequence);
  void CollectPostedResults();
  void Complete(uint64_t sequence, absl::StatusOr<Message> result);
  void CompleteItem(size_t position, absl::StatusOr<Message> result);
  void TakeBackUnstarted();
  void Kill();

  Owner& owner_;
  int index_;
  Mailbox mailbox_;
  std::shared_ptr<Child> process_;
  std::deque<Assignment> assigned_;
  uint64_t next_sequence_ = 0;
  int64_t finished_ = 0;
  bool ready_ = false;
  bool exiting_ = false;
  // Whether the running task took so long that those behind it were taken back.
  bool stalled_ = false;
  // Serves whichever applies: the running task's timeout, the check that tiny
  // tasks have not stalled, or the limit of RequestExit.
  Reactor::Timer timer_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_
