// One worker process, as its pool sees it: the tasks that it has been sent, and
// what became of each. Use it under the reactor's lock.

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

inline constexpr size_t kLargestBatch = 128;

class Worker {
 public:
  // Every task that is assigned comes back through one of the first three,
  // unless it is done by then.
  class Owner {
   public:
    virtual void OnResult(const TaskPtr& task,
                          absl::StatusOr<Message> result) = 0;
    virtual void OnCrash(TaskPtr task, const absl::Status& cause) = 0;
    // Several come last first.
    virtual void OnNotStarted(TaskPtr task) = 0;
    // These two come only from the reactor. The first means that it may have
    // room for tasks; after the second, destroy it.
    virtual void OnProgress(Worker& worker) = 0;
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
  // Whether it has finished its setup.
  bool ready() const { return ready_; }
  // Whether it has been told to exit, or killed.
  bool leaving() const { return leaving_; }
  bool idle() const { return assigned_.empty(); }
  // How many tasks it has finished or still has.
  int64_t tasks_taken() const {
    return finished_ + static_cast<int64_t>(assigned_.size());
  }

  // How many tasks like its last few take about as long as one round trip is
  // worth; 1 unless they are tiny and quick.
  size_t BatchSize() const;
  // How many more to assign now. It keeps two batches, so that it never waits.
  size_t Room() const;

  // Unless there is one task, and the worker is idle, all must be batchable.
  void Assign(std::vector<TaskPtr> tasks);

  // Makes sure that a task which was just ended does not start or go on.
  void Interrupt(const Task& task);

  // Has it exit, and kills it if that takes longer than `limit`.
  void Dismiss(absl::Duration limit);
  // Has it exit within `grace`, and gives up its tasks without telling the
  // owner.
  std::vector<TaskPtr> Stop(absl::Duration grace);

  // After it has exited unready: why, and whether it was only killed.
  absl::Status StartFailure() const;
  bool WasKilled() const;

 private:
  struct Assignment {
    uint64_t ticket;
    TaskPtr task;
  };

  void OnFrame(Frame& frame);
  void OnExit();
  void OnTimeout();
  void WatchForStall();
  void CloseDescriptorsOf(uint64_t ticket);
  void CollectMail();
  void Complete(uint64_t ticket, absl::StatusOr<Message> result);
  void TakeBackUnstarted();
  void Kill();

  Owner& owner_;
  int index_;
  Mailbox mailbox_;
  std::shared_ptr<Child> process_;
  std::deque<Assignment> assigned_;
  uint64_t next_ticket_ = 0;
  int64_t finished_ = 0;
  bool ready_ = false;
  bool leaving_ = false;
  // Whether tasks were taken back from behind the one that it is running.
  bool stalled_ = false;
  // For the timeout of a lone task, a stall in a batch, or the end of grace.
  Reactor::Timer timer_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_WORKER_H_
