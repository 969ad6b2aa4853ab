// One worker process, as its pool sees it: the tasks that it has been sent,
// what became of each, and their timeout. Every method needs the reactor's
// lock, and none throws.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/internal/parent/task.h"
#include "tine/launcher/pool/this_worker.h"
#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/internal/parent/start.h"

namespace tine::internal {

inline constexpr size_t kMostTasksPerPacket = 128;

// Starts a worker's process. Tests give one that starts a scripted Child.
using ChildStarter = absl::StatusOr<std::shared_ptr<Child>> (*)(
    const LaunchPlan& plan, const Message& call);

// What every worker is started from. Destroy it without the reactor's lock,
// since releasing `server` takes that.
struct WorkerPlan {
  LaunchPlan launch = {};
  std::optional<Message> setup = std::nullopt;
  std::shared_ptr<ForkServerLease> server = nullptr;
  ChildStarter start = &StartWithoutFork;
};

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
      Owner& owner, const WorkerPlan& plan, WorkerInfo info,
      absl::Duration setup_timeout);

  Worker(Owner& owner, int index, Mailbox mailbox, absl::Duration setup_timeout)
      : owner_(owner),
        index_(index),
        mailbox_(std::move(mailbox)),
        setup_timeout_(setup_timeout) {}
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
  void Assign(TaskList tasks);

  // For a task that was just cancelled: takes it back if it has not started,
  // and kills the worker if it is running.
  void Interrupt(const Task& task);
  // Gives the owner back the tasks that have not started.
  void TakeBackUnstarted();

  // Tells an idle worker to exit, and kills it if that takes longer than
  // `limit`.
  void RequestExit(absl::Duration limit);
  // Has the worker exit within `grace`. Returns its unfinished tasks, of which
  // the owner is told nothing more.
  TaskList Stop(absl::Duration grace);

  // For a worker that exited before it was ready: why it did; whether it was
  // killed from outside; and whether this process or the system lacked the room
  // to start it. If neither, it failed by itself.
  absl::Status StartFailure() const;
  bool WasKilled() const;
  bool WasRefused() const;

 private:
  Task* FindAssignment(uint64_t sequence) const;
  void OnFrame(Frame& frame);
  void OnExit();
  // Why the worker died while it was `doing` something to `task`.
  absl::Status DeathDuring(std::string_view doing, const Task& task) const;
  void OnSetupTimeout();
  void OnTimeout(bool may_wait_for_result);
  void WatchForStall();
  void CloseDescriptorsOf(uint64_t sequence);
  void CollectPostedResults();
  void Complete(uint64_t sequence, absl::StatusOr<Message> result);
  void CompleteItem(size_t position, absl::StatusOr<Message> result);
  void ReplaceIfMailboxIsDamaged();
  void Kill();
  // Kills the worker, whose running task or setup then fails with `cause`.
  void Abort(absl::Status cause);

  Owner& owner_;
  int index_;
  Mailbox mailbox_;
  absl::Duration setup_timeout_;
  std::shared_ptr<Child> process_;
  // In order of sequence. Some may be done: cancelled, or timed out.
  TaskList assigned_;
  // The worker's word for what its damaged mailbox can no longer tell.
  std::optional<uint64_t> first_unstarted_;
  uint64_t next_sequence_ = 0;
  int64_t finished_ = 0;
  bool ready_ = false;
  bool exiting_ = false;
  bool setup_timed_out_ = false;
  // Whether the running task took so long that those behind it were taken back.
  bool stalled_ = false;
  // Serves whichever applies: the setup's timeout, the running task's, or the
  // check that tiny tasks have not stalled.
  Reactor::Timer timer_;
  // Kills a worker that is to exit, and takes too long.
  Reactor::Timer exit_timer_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_
