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
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/core/memory/internal/allowance.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/pool/internal/kept_storages.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/internal/parent/task.h"
#include "tine/launcher/pool/this_worker.h"
#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/internal/parent/start.h"

namespace tine::internal {

class PoolTrace;
class WorkerTrace;

inline constexpr size_t kMostTasksPerPacket = 256;

// Starts a worker's process. Tests give one that starts a scripted Child.
using ChildStarter = absl::StatusOr<std::shared_ptr<Child>> (*)(
    const LaunchPlan& plan, const Message& call);

// What every worker is started from. Destroy it without the reactor's lock,
// since releasing `server` takes that.
struct WorkerPlan {
  LaunchPlan launch = {};
  std::optional<Message> setup = std::nullopt;
  std::shared_ptr<ForkServerLease> server = nullptr;
  // Destroying it may free many buffers.
  std::shared_ptr<Allowance> allowance = nullptr;
  ChildStarter start = &StartWithoutFork;
  // Null unless the pool is traced.
  std::shared_ptr<PoolTrace> trace = nullptr;
};

class Worker {
 public:
  // The pool. Every assigned task comes back to it through OnResult, OnCrash or
  // OnNotStarted, unless the task is done by then.
  class Owner {
   public:
    // For a run, this and OnCrash are about its first unanswered item.
    virtual void OnResult(const TaskPtr& task,
                          absl::StatusOr<Message>&& result) = 0;
    // A quicker OnResult, for an item that is not the last of its run, and
    // whose result suits Run::SetShortResult.
    virtual void OnShortResult(Task& run, std::string_view body) = 0;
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

  Worker(Owner& owner, int index, Mailbox mailbox,
         absl::Duration setup_timeout);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  int index() const { return index_; }
  pid_t pid() const { return process_->pid(); }
  // Whether the worker has finished its setup.
  bool ready() const { return ready_; }
  // Whether the worker has been told to exit, or killed.
  bool exiting() const { return exiting_; }
  bool idle() const { return assigned_.empty(); }
  bool IsAwakeOnAnotherCpu() const { return mailbox_->IsAwakeOnAnotherCpu(); }
  // How many tasks the worker has finished or still has.
  int64_t tasks_taken() const {
    return finished_ + static_cast<int64_t>(awaited_);
  }

  // How many tasks to send in one packet, so that running them takes longer
  // than the round trip. It is 1 unless the last few tasks were tiny and quick.
  size_t TasksPerPacket() const;
  // How many more tasks to assign now. A worker may hold two packets of tiny
  // tasks, so that it has work while the next is on its way.
  size_t Room() const;

  // Sends tasks to the worker, and starts the timer of one that has a timeout.
  // All must pass Task::can_share_packet, unless there is just one and the
  // worker is idle. A run's `awaited` says how many of its items to send.
  void Assign(TaskList tasks);

  // For a caller that watches for a result without the lock, and then calls
  // Collect.
  std::shared_ptr<const Mailbox> mailbox() const { return mailbox_; }
  void Collect();
  // See Mailbox::SetWatched. A frame from the worker ends the watch.
  void SetWatched(bool watched) { mailbox_->SetWatched(watched); }

  // Tells an idle worker to let go of the storages that it keeps, if any.
  void DropKeptStorages();
  // Until when to wait for it to say that it has; long ago if it is not to.
  Deadline dropping_until() const {
    return keeps_ == Keeps::kUntilItReplies ? drop_deadline_ : Deadline();
  }

  // For a task that was just cancelled: takes it back if it has not started,
  // and kills the worker if it is running.
  void Interrupt(const Task& task);
  // Gives the owner back the tasks that have not started.
  void TakeBackUnstarted();

  // Tells an idle worker to exit, and kills it if that takes longer than
  // `limit`.
  void RequestExit(absl::Duration limit);
  // Has the worker exit within `grace`. Returns its unfinished tasks, of which
  // the owner is told nothing more. If the worker handles stop requests, it
  // keeps the task that it is running, and the owner gets the others back.
  TaskList Stop(absl::Duration grace);

  // For a worker that has exited.
  WorkerExit DescribeExit() const;
  // For a worker that exited before it was ready: why it did; whether it was
  // killed from outside; and whether this process or the system lacked the room
  // to start it. If neither, it failed by itself.
  absl::Status StartFailure() const;
  bool WasKilled() const;
  bool WasRefused() const;

 private:
  enum class Keeps : uint8_t { kNothing, kStorages, kUntilItReplies };

  absl::Status AddTask(std::vector<Packet>& packets, Task& task);
  // Sends by the mailbox if it can, and otherwise by the socket.
  absl::Status Send(Packet packet);
  absl::Status SendSign(FrameType type);
  // The task whose first unanswered item has that number, or null.
  Task* FindAssignment(uint64_t sequence) const;
  TaskPtr Unassign(Task& task);
  void OnIdle();
  // Ends the answered part of a run that goes on, so that its map can have it.
  void EndAnsweredItems();
  void OnFrame(Frame& frame);
  void OnExit();
  // Why the worker died while it was `doing` something to `task`.
  absl::Status DeathDuring(std::string_view doing, const Task& task) const;
  void TraceExit();
  void OnSetupTimeout();
  void OnTimeout(bool may_wait_for_result);
  void WatchForStall();
  void CloseDescriptorsOf(uint64_t sequence);
  void CollectPostedResults();
  void Complete(uint64_t sequence, absl::StatusOr<Message>&& result);
  // For a run that awaits further results.
  void CountResult(Task& run);
  void CompleteItem(size_t position, absl::StatusOr<Message> result);
  void ReplaceIfMailboxIsDamaged();
  void SignalToStop(absl::Duration grace);
  void Kill();
  // Kills the worker, whose running task or setup then fails with `cause`.
  void Abort(absl::Status cause);

  Owner& owner_;
  int index_;
  const std::shared_ptr<Mailbox> mailbox_;
  absl::Duration setup_timeout_;
  std::shared_ptr<Child> process_;
  std::unique_ptr<WorkerTrace> trace_;
  // In order of sequence. Some may be done: cancelled, or timed out.
  TaskList assigned_;
  // The sum of their `awaited`.
  size_t awaited_ = 0;
  LastStorages last_storages_;
  Keeps keeps_ = Keeps::kNothing;
  Deadline drop_deadline_;
  // The worker's word for what its damaged mailbox can no longer tell.
  std::optional<uint64_t> first_unstarted_;
  uint64_t next_sequence_ = 0;
  int64_t finished_ = 0;
  bool ready_ = false;
  bool exiting_ = false;
  bool setup_timed_out_ = false;
  // Whether the first task ran past its timeout, and fails when the worker has
  // reported its stack and exited.
  bool awaits_stack_ = false;
  // Whether the running task took so long that those behind it were taken back.
  bool stalled_ = false;
  // Serves whichever applies: the setup's timeout, the running task's, the
  // check that tiny tasks have not stalled, or an idle worker's kept storages.
  Reactor::Timer timer_;
  // Kills a worker that is to exit, and takes too long.
  Reactor::Timer exit_timer_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_
