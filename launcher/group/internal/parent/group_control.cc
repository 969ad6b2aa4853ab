#include "tine/launcher/group/internal/parent/group_control.h"

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <new>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/group/internal/lost_peer.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/internal/reactor/ready_flag.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/internal/parent/start.h"
#include "tine/launcher/process/internal/process_access.h"

namespace tine::internal {

// Decides which failure was first, and stops the other ranks. Everything here
// needs the reactor's lock. It must outlive the ranks.
class Supervisor {
 public:
  Supervisor(int size, absl::Duration grace) : size_(size), grace_(grace) {
    // So that Add cannot fail, and leave a rank that nobody watches.
    ranks_.reserve(size);
  }

  void Add(std::shared_ptr<Child> child) {
    Reactor::AssertHeld();
    const auto rank = static_cast<int>(ranks_.size());
    child->set_listener({.on_exit = [this, rank] { OnExit(rank); }});
    ranks_.push_back(std::move(child));
    done_flag_.Set(false);
    if (stopping_) ranks_.back()->RequestStop(grace_);
  }

  bool WaitForAll(Reactor::Lock& lock, absl::Duration timeout) const {
    return Reactor::Get().RunUntil(
        lock, [&] { return ended_ == ranks_.size(); }, DeadlineAfter(timeout));
  }

  void StopAll(absl::Duration grace) {
    Reactor::AssertHeld();
    stopping_ = true;
    wait_for_cause_.Cancel();
    for (const std::shared_ptr<Child>& child : ranks_) {
      child->RequestStop(grace);
    }
  }

  absl::Status outcome() const {
    if (failed_rank_) return ForRank(*failed_rank_, failure_);
    if (!interrupted_) return absl::OkStatus();
    return FailureStatus({.kind = Failure::Kind::kCancelled},
                         "The group was stopped");
  }

  absl::Status ForRank(int rank, const absl::Status& status) const {
    return WithContext(status, absl::StrCat("Rank ", rank, " of ", size_));
  }

  const std::vector<std::shared_ptr<Child>>& ranks() const { return ranks_; }
  absl::Duration grace() const { return grace_; }
  std::optional<int> failed_rank() const { return failed_rank_; }
  ReadyFlag& done_flag() { return done_flag_; }

 private:
  void OnExit(int rank) {
    Reactor::AssertHeld();
    Child& child = *ranks_[rank];
    const bool returned = child.result().has_value();
    const absl::Status status = CatchOutOfMemory([&] {
      return returned ? child.result().status()
                      : child.DeathStatus("Process", " before it returned");
    });
    const int signal = child.exit_info().value().signal;
    const bool stopped = !returned && (signal == SIGTERM || signal == SIGKILL);
    if (stopping_ && (stopped || IsLostPeer(status))) {
      interrupted_ = true;
    } else if (!status.ok()) {
      OnFailure(rank, status);
    }
    if (++ended_ < ranks_.size()) return;
    wait_for_cause_.Cancel();
    done_flag_.Set(true);
  }

  // A rank that lost a peer can end before that peer has, so the true cause is
  // given a moment to show itself.
  void OnFailure(int rank, const absl::Status& status) {
    const bool lost_a_peer = IsLostPeer(status);
    if (failed_rank_ && (lost_a_peer || stopping_)) return;
    failed_rank_ = rank;
    failure_ = status;
    if (lost_a_peer) {
      wait_for_cause_.Set(DeadlineAfter(absl::Seconds(1)),
                          [this] { StopAll(grace_); });
    } else if (!stopping_) {
      StopAll(grace_);
    }
  }

  const int size_;
  const absl::Duration grace_;
  std::vector<std::shared_ptr<Child>> ranks_;
  size_t ended_ = 0;
  bool stopping_ = false;
  // Whether stopping cut some rank's work short.
  bool interrupted_ = false;
  std::optional<int> failed_rank_;
  absl::Status failure_;
  Reactor::Timer wait_for_cause_;
  ReadyFlag done_flag_;
};

GroupControl::~GroupControl() {
  const DeferCancellation defer;
  if (supervisor_) Stop(supervisor_->grace(), /*wait=*/true).IgnoreError();
}

absl::Status GroupControl::Wait(absl::Duration timeout,
                                absl::FunctionRef<absl::Status()> collect) try {
  if (!supervisor_) return InertHandleError();
  Reactor::Lock lock = Reactor::Acquire();
  if (!supervisor_->WaitForAll(lock, timeout)) {
    return FailureStatus({.kind = Failure::Kind::kTimedOut},
                         absl::StrCat("The group is still running after ",
                                      absl::FormatDuration(timeout)));
  }
  TINE_RETURN_IF_ERROR(supervisor_->outcome());
  lock.unlock();
  return collect();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

bool GroupControl::done() const {
  if (!supervisor_) return true;
  Reactor::Lock lock = Reactor::Acquire();
  return supervisor_->WaitForAll(lock, absl::ZeroDuration());
}

std::optional<int> GroupControl::failed_rank() const {
  if (!supervisor_) return std::nullopt;
  const Reactor::Lock lock = Reactor::Acquire();
  return supervisor_->failed_rank();
}

absl::Status GroupControl::Stop(absl::Duration grace, bool wait) try {
  if (!supervisor_) return InertHandleError();
  Reactor::Lock lock = Reactor::Acquire();
  // So that a rank which is dead already does not count as stopped.
  supervisor_->WaitForAll(lock, absl::ZeroDuration());
  supervisor_->StopAll(grace);
  if (wait) supervisor_->WaitForAll(lock, absl::InfiniteDuration());
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<int> GroupControl::PollableFd() const try {
  if (!supervisor_) return InertHandleError();
  const Reactor::Lock lock = Reactor::Acquire();
  return supervisor_->done_flag().PollableFd();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

namespace {

absl::Status StartRank(const LaunchPlan& plan, const Call& call,
                       Supervisor& supervisor) {
  TINE_ASSIGN_OR_RETURN(const Message message,
                        EncodeCall(call, plan.method == StartMethod::kFork
                                             ? Destination::kForkedChild
                                             : Destination::kOneReader));
  Reactor::Lock lock = Reactor::Acquire();
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<Child> child,
                        StartChild(lock, plan, message));
  supervisor.Add(std::move(child));
  return absl::OkStatus();
}

absl::Status WaitUntilStarted(const Supervisor& supervisor) {
  Reactor::Lock lock = Reactor::Acquire();
  for (const std::shared_ptr<Child>& child : supervisor.ranks()) {
    Reactor::Get().RunUntil(
        lock, [&] { return child->pid() != 0 || child->exited(); }, kNever);
    // No handle has the pid 0, which kill() takes for the caller's own group.
    if (child->pid() == 0) return supervisor.outcome();
  }
  return Reactor::Get().StartBackgroundThread();
}

}  // namespace

absl::Status LaunchRanks(const Context& context, absl::Duration grace,
                         const Call& call, Rank& rank,
                         absl::FunctionRef<void(LaunchedRanks)> adopt) try {
  if (rank.size < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("A group needs at least one rank, not ", rank.size));
  }
  TINE_ASSIGN_OR_RETURN(
      LaunchPlan plan,
      MakePlan(
          context,
          {.inherited = context.start_method == StartMethod::kFork,
           .default_threads = std::max(1, AvailableCpuCount() / rank.size)}));
  const auto supervisor = std::make_shared<Supervisor>(rank.size, grace);
  LaunchedRanks launched{.handles = {}, .control = GroupControl(supervisor)};
  for (rank.index = 0; rank.index < rank.size; ++rank.index) {
    plan.index = rank.index;
    const absl::Status status = StartRank(plan, call, *supervisor);
    if (!status.ok()) return supervisor->ForRank(rank.index, status);
  }
  TINE_RETURN_IF_ERROR(WaitUntilStarted(*supervisor));
  // The list and the pids no longer change.
  for (const std::shared_ptr<Child>& child : supervisor->ranks()) {
    launched.handles.push_back(ProcessAccess::Make(child));
  }
  adopt(std::move(launched));
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
