#include "tine/launcher/process/internal/parent/served_child.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <new>
#include <optional>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/parent/process_state.h"
#include "tine/launcher/process/internal/parent/reap.h"
#include "tine/launcher/process/internal/protocol.h"

namespace tine::internal {
namespace {

constexpr int kMostAttempts = 5;

// How long a kill waits for the server to make the process, in case the server
// is stuck.
constexpr absl::Duration kLongestWaitForFork = absl::Seconds(1);

// How long a process that was forked just before its server died has to say so.
constexpr absl::Duration kLongestWaitForOrphan = absl::Seconds(10);

}  // namespace

absl::Status ServedChild::Start(std::shared_ptr<ForkServerClient> server,
                                const LaunchPlan& plan, const Message& call) {
  Reactor::AssertHeld();
  server_ = std::move(server);
  more_expected_ = plan.is_single_launch && server_->CountSingleLaunch();
  TINE_ASSIGN_OR_RETURN(const Surroundings surroundings, Prepare(plan));
  TINE_RETURN_IF_ERROR(SendStart(surroundings, call));
  TINE_RETURN_IF_ERROR(Request());
  KeepAliveUntilExit();
  return absl::OkStatus();
}

absl::Status ServedChild::Request() try {
  ++attempts_;
  TINE_ASSIGN_OR_RETURN(DescriptorPtr socket, connection().Open());
  TINE_RETURN_IF_ERROR(connection().Listen());
  TINE_ASSIGN_OR_RETURN(
      id_, server_->RequestFork(
               *this, {std::move(socket), lifeline(), more_expected_}));
  server_lost_ = absl::OkStatus();
  give_up_.Cancel();
  // Descriptors in the packets of a process that does not exist yet count
  // against the user's limit on those in flight. Sent ahead of the request,
  // they could keep it from ever going.
  sends_early_ = server_->has_every_request();
  if (!sends_early_) return absl::OkStatus();
  if (absl::Status sent = SendUnconfirmed(); !sent.ok()) Abort(std::move(sent));
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status ServedChild::SendUnconfirmed() try {
  for (const Packet& packet : unconfirmed_) {
    TINE_RETURN_IF_ERROR(Child::Send(packet));
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status ServedChild::Send(Packet packet) try {
  if (pid() == 0 && !exited()) {
    unconfirmed_.push_back(packet);
    if (!sends_early_) return absl::OkStatus();
  }
  return Child::Send(std::move(packet));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

// The server reaps a child before it reports the exit, so while that report is
// unread, the pid may belong to another process. Keeping the zombie until this
// process acknowledged would close that gap, but Join would then return before
// the child was gone, and the server would have to poll every child to find an
// exit behind an unreaped one.
bool ServedChild::WasReapedByServer() {
  if (pid() == 0 || !server_ || !server_lost_.ok() ||
      connection().PeerIsThere()) {
    return false;
  }
  const std::optional<ProcessState> state = ReadProcessState(pid());
  return state && state->parent != server_->pid();
}

absl::Status ServedChild::Signal(int signal) {
  Reactor::AssertHeld();
  if (pid() == 0 && !exited()) {
    if (signal == SIGKILL || early_signal_ == 0) early_signal_ = signal;
    if (signal == SIGKILL) GiveUpAfter(kLongestWaitForFork);
  }
  if (WasReapedByServer()) {
    // Unlike a signal to the pid, the lifeline cannot hit another process.
    if (signal == SIGKILL) lifeline() = {};
    return absl::OkStatus();
  }
  return Child::Signal(signal);
}

// Counts the child as killed after `wait`. If the server forks after all, the
// closed lifeline ends that process.
void ServedChild::GiveUpAfter(absl::Duration wait) {
  give_up_.Set(std::min(give_up_.when(), DeadlineAfter(wait)),
               [this] { Finish({.signal = SIGKILL}); });
}

void ServedChild::OnRefused(absl::Status cause) {
  Reactor::AssertHeld();
  Abort(std::move(cause));
  GiveUpAfter(absl::ZeroDuration());
}

void ServedChild::OnServerLost(absl::Status cause, bool is_final) {
  Reactor::AssertHeld();
  server_lost_ = std::move(cause);
  if (is_final) attempts_ = kMostAttempts;
  if (pid() != 0) {
    WatchForExit();
  } else if (connection().is_open()) {
    GiveUpAfter(kLongestWaitForOrphan);
  } else {
    RequestAgain();
  }
}

// Call this only when both the server and the socket have ended, since only
// then is it certain that no process has the first request.
void ServedChild::RequestAgain() {
  if (early_signal_ != 0) return GiveUpAfter(absl::ZeroDuration());
  const absl::Status status =
      attempts_ < kMostAttempts ? Request() : server_lost_;
  if (!status.ok()) OnRefused(status);
}

bool ServedChild::AwaitsServer() const {
  // The server cannot reap a process until its debugger has.
  return pid() == 0 || (seen_to_end_ && !IsTraced(pid()));
}

void ServedChild::WatchForExit() {
  exit_watch_.Start(pidfd(), [this] { CheckForExit(); });
}

void ServedChild::CheckForExit() {
  if (server_lost_.ok()) {
    seen_to_end_ = seen_to_end_ || HasEnded();
    if (seen_to_end_) server_->ExpectNews();
    return;
  }
  // PID 1, or a subreaper, is now the orphan's parent and must reap it.
  int status = 0;
  rusage usage{};
  if (wait4(pid(), &status, WNOHANG, &usage) == pid()) {
    return Finish(ToExitInfo(status, usage));
  }
  if (HasEnded()) Finish({});
}

bool ServedChild::HasEnded() const {
  // The number is -1 if the program has closed the descriptor.
  if (pidfd() && pidfd()->get() >= 0) {
    return WaitFor(pidfd()->get(), POLLIN, Clock::now());
  }
  if (kill(pid(), 0) != 0 && errno == ESRCH) return true;
  // An orphan may stay a zombie for ever, in a container whose init does not
  // reap.
  return ReadProcessState(pid()).value_or(ProcessState()).is_zombie();
}

void ServedChild::OnFrame(Frame& frame) {
  if (frame.type != FrameType::kStarted) return Child::OnFrame(frame);
  OnForked(static_cast<pid_t>(frame.id));
}

void ServedChild::OnForked(pid_t forked) {
  Reactor::AssertHeld();
  if (pid() != 0 || forked <= 0) return;
  SetPid(forked, OpenPidfd(forked));
  give_up_.Cancel();
  if (early_signal_ != 0) Signal(early_signal_).IgnoreError();
  if (!sends_early_) {
    absl::Status sent = SendUnconfirmed();
    if (!sent.ok()) Abort(std::move(sent));
  }
  unconfirmed_.clear();
  // Polling for every child of a live server would cost CPU while idle.
  if (pidfd() || !connection().is_open() || !server_lost_.ok()) WatchForExit();
}

void ServedChild::OnHangUp() {
  if (pid() == 0) {
    if (!server_lost_.ok()) RequestAgain();
  } else if (!pidfd()) {
    WatchForExit();
  }
}

void ServedChild::OnFinish() {
  exit_watch_.Stop();
  give_up_.Cancel();
  unconfirmed_.clear();
  std::exchange(server_, nullptr)->Forget(id_);
}

}  // namespace tine::internal
