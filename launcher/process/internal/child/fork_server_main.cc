#include "tine/launcher/process/internal/child/fork_server_main.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "tine/core/os/fd.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/child/fork_fitness.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/launcher/process/internal/child/waiting_child.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

// The server blocks these. It reads SIGCHLD from a signalfd. The others are
// what a scheduler or an operator sends to every process of a job: if the
// parent outlasts one, so must its server, and if not, the lifeline ends the
// server.
constexpr std::array kBlockedSignals = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                        SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

// What the program wanted done on each, for the children to get back.
std::array<struct sigaction, kBlockedSignals.size()> program_actions;

void RestoreSignals() {
  for (size_t i = 0; i < kBlockedSignals.size(); ++i) {
    sigaction(kBlockedSignals[i], &program_actions[i], nullptr);
  }
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

// A thread from ProcessOptions::fork_safe_threads may not block a signal that
// the main thread does, and so may be given it.
void PassToMainThread(int signal) {
  syscall(SYS_tgkill, getpid(), getpid(), signal);
}

void BlockSignals() {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kBlockedSignals) sigaddset(&blocked, signal);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  struct sigaction pass_on = {};
  pass_on.sa_handler = &PassToMainThread;
  pass_on.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kBlockedSignals.size(); ++i) {
    sigaction(kBlockedSignals[i], &pass_on, &program_actions[i]);
  }
}

absl::StatusOr<DescriptorPtr> ListenForExits() {
  sigset_t exits;
  sigemptyset(&exits);
  sigaddset(&exits, SIGCHLD);
  return Descriptor::Open(OnFork::kClose, "make a signalfd", [&] {
    return signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK);
  });
}

// Each child gets its streams from the parent. Holding these would only keep a
// pipe open after the parent had closed it.
void CloseStandardStreams() {
  FlushStandardStreams();
  const Fd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int fd = 0; nothing.valid() && fd <= STDERR_FILENO; ++fd) {
    dup2(nothing.get(), fd);
  }
}

class Server {
 public:
  [[noreturn]] void Run(const Descriptor& exits) {
    while (true) {
      pollfd watched[] = {{parent_.fd(), POLLIN | POLLRDHUP, 0},
                          {exits.get(), POLLIN, 0}};
      // Requests and exit reports go before a fork that no one waits for.
      const int ready =
          parent_.has_frames() ? 1 : poll(watched, 2, more_expected_ ? 0 : -1);
      if (ready == 0) ForkAhead();
      if (ready <= 0) continue;
      if ((watched[0].revents & POLLRDHUP) != 0) {
        waiting_.End();
        ExitChild(0);
      }
      if (watched[1].revents != 0) {
        signalfd_siginfo ignored;
        if (read(exits.get(), &ignored, sizeof ignored) > 0) ReapAll();
      }
      if (parent_.has_frames() || watched[0].revents != 0) Serve();
    }
  }

 private:
  void Serve() {
    Frame frame = parent_.Receive();
    const absl::StatusOr<pid_t> pid =
        CatchOutOfMemory([&] { return StartChild(frame); });
    if (pid.ok()) {
      // The child says the same, but may be stopped before it can.
      parent_.SendOutcome(FrameType::kForked, FrameType::kForked, frame.id,
                          ToMessage(*pid));
    } else {
      parent_.SendOutcome({}, FrameType::kForkRefused, frame.id, pid.status());
    }
  }

  absl::StatusOr<pid_t> StartChild(Frame& frame) {
    TINE_ASSIGN_OR_RETURN(ForkRequest request,
                          FromMessage<ForkRequest>(frame.message));
    more_expected_ |= request.more_expected;
    // Allocated first, so that no child goes unrecorded.
    auto entry = ids_.extract(ids_.emplace(0, frame.id).first);
    std::optional<pid_t> pid = waiting_.HandOver(*frame.message);
    // A child must be left with no reference to its lifeline.
    frame.message = Message();
    if (!pid) {
      TINE_ASSIGN_OR_RETURN(pid, Fork(request));
    }
    entry.key() = *pid;
    ids_.insert(std::move(entry));
    return *pid;
  }

  static absl::StatusOr<pid_t> Fork(ForkRequest& request) {
    TINE_ASSIGN_OR_RETURN(
        const pid_t pid,
        ForkWithSignalsBlocked({request.socket.get(), request.lifeline[0].get(),
                                request.lifeline[1].get()}));
    if (pid == 0) RunServedChild(request, &RestoreSignals);
    return pid;
  }

  // If this fails, the next request gets a fork of its own.
  void ForkAhead() {
    more_expected_ = false;
    CatchOutOfMemory([this] {
      return waiting_.Start(&RestoreSignals);
    }).IgnoreError();
  }

  void ReapAll() {
    while (true) {
      siginfo_t info{};
      if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
          info.si_pid == 0) {
        return;
      }
      // Absent for the waiting child, and for a process that the preload
      // function started.
      const auto child = ids_.extract(info.si_pid);
      if (child) kill(-info.si_pid, SIGKILL);
      int status = 0;
      rusage usage{};
      wait4(info.si_pid, &status, WNOHANG, &usage);
      waiting_.OnReaped(info.si_pid);
      if (!child) continue;
      const ExitInfo exit = ToExitInfo(status, usage);
      parent_.SendOutcome(
          FrameType::kChildExited, FrameType::kChildExited, child.mapped(),
          ToMessage(ExitReport(exit.exit_code, exit.signal, exit.cpu_time,
                               exit.peak_memory_bytes)));
    }
  }

  ParentLink& parent_ = ParentLink::Get();
  std::unordered_map<pid_t, uint64_t> ids_;
  WaitingChild waiting_;
  // Whether a request has asked for a waiting child since the last was forked.
  bool more_expected_ = false;
};

}  // namespace

absl::Status ServeForks(bool has_preload,
                        const std::vector<std::string>& safe_threads,
                        absl::Duration wait_for_threads) {
  ParentLink& parent = ParentLink::Get();
  std::shared_ptr<void> preloaded;
  if (has_preload) {
    TINE_ASSIGN_OR_RETURN(Message call, parent.Receive().message);
    TINE_RETURN_IF_ERROR(RunCall(std::move(call), preloaded).status());
  }
  BlockSignals();
  // Once is enough: from here on, the main thread runs only tine's code.
  TINE_RETURN_IF_ERROR(CheckFitToFork(safe_threads, wait_for_threads));
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr exits, ListenForExits());
  CloseStandardStreams();
  TINE_RETURN_IF_ERROR(parent.Send(FrameType::kReady, 0));
  Server().Run(*exits);
}

}  // namespace tine::internal
