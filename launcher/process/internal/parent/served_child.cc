#include "tine/launcher/process/internal/parent/served_child.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/protocol.h"

namespace tine::internal {
namespace {

constexpr int kMostAttempts = 5;

// How long a kill waits for the server to make the process, in case the server
// is stuck.
constexpr absl::Duration kLongestWaitForFork = absl::Seconds(1);

// The fields of /proc/PID/stat after the name: the state, the parent's pid and
// so on. Empty if there is no such process.
std::string StatFields(pid_t pid) {
  const std::string stat = ReadProcFile(absl::StrCat("/proc/", pid, "/stat"));
  const size_t name_end = stat.rfind(") ");
  return name_end == std::string::npos ? "" : stat.substr(name_end + 2);
}

// An orphan may stay a zombie for ever, in a container whose init does not
// reap.
bool HasEnded(pid_t pid) {
  if (kill(pid, 0) != 0 && errno == ESRCH) return true;
  return StatFields(pid).starts_with('Z');
}

}  // namespace

absl::Status ServedChild::Start(std::shared_ptr<ForkServerClient> server,
                                const LaunchPlan& plan, const Message& call) {
  Reactor::AssertHeld();
  server_ = std::move(server);
  TINE_ASSIGN_OR_RETURN(const Surroundings surroundings, Prepare(plan));
  TINE_RETURN_IF_ERROR(SendStart(surroundings, call));
  TINE_RETURN_IF_ERROR(Request());
  KeepAliveUntilExit();
  return absl::OkStatus();
}

absl::Status ServedChild::Request() {
  ++attempts_;
  TINE_ASSIGN_OR_RETURN(DescriptorPtr socket, connection().Open());
  TINE_RETURN_IF_ERROR(connection().Listen());
  TINE_ASSIGN_OR_RETURN(
      id_, server_->RequestFork(
               *this, {std::move(socket), lifeline()[0], lifeline()[1]}));
  for (const Packet& packet : unconfirmed_) Child::Send(packet);
  server_lost_ = absl::OkStatus();
  return absl::OkStatus();
}

void ServedChild::Send(Packet packet) {
  if (pid() == 0 && !exited()) unconfirmed_.push_back(packet);
  Child::Send(std::move(packet));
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
  const std::string fields = StatFields(pid());
  return !fields.empty() &&
         std::strtol(&fields[1], nullptr, 10) != server_->pid();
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
    WatchOrphan();
  } else if (!connection().is_open()) {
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

void ServedChild::WatchOrphan() {
  exit_watch_.Start(pidfd(), [this] {
    // PID 1, or a subreaper, is now the orphan's parent and must reap it.
    int status = 0;
    rusage usage{};
    if (wait4(pid(), &status, WNOHANG, &usage) == pid()) {
      return Finish(ToExitInfo(status, usage));
    }
    if (pidfd() ? WaitFor(pidfd()->get(), POLLIN, Clock::now())
                : HasEnded(pid())) {
      Finish({});
    }
  });
}

void ServedChild::OnFrame(Frame& frame) {
  if (frame.type != FrameType::kStarted) return Child::OnFrame(frame);
  if (pid() != 0 || static_cast<pid_t>(frame.id) <= 0) return;
  SetPid(static_cast<pid_t>(frame.id));
  unconfirmed_.clear();
  give_up_.Cancel();
  if (early_signal_ != 0) Signal(early_signal_).IgnoreError();
  if (!server_lost_.ok()) WatchOrphan();
}

void ServedChild::OnHangUp() {
  exit_watch_.Hurry();
  if (pid() == 0 && !server_lost_.ok()) RequestAgain();
}

void ServedChild::OnFinish() {
  exit_watch_.Stop();
  give_up_.Cancel();
  unconfirmed_.clear();
  std::exchange(server_, nullptr)->Forget(id_);
}

}  // namespace tine::internal
