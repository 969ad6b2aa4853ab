#include "tine/launcher/process/internal/child/fork_server_main.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/fd.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/thread.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/launcher/process/internal/surroundings/thread_counts.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

// What the program wanted done on SIGCHLD, for the children to get back.
struct sigaction program_action;

void RestoreSignals() {
  sigaction(SIGCHLD, &program_action, nullptr);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

absl::StatusOr<DescriptorPtr> ListenForExits() {
  const struct sigaction by_default = {};
  sigaction(SIGCHLD, &by_default, &program_action);
  sigset_t exits;
  sigemptyset(&exits);
  sigaddset(&exits, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &exits, nullptr);
  return Descriptor::Open(OnFork::kClose, "make a signalfd", [&] {
    return signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK);
  });
}

// Checked once: from here on, only tine's code runs in the server.
absl::Status CheckFitToFork() {
  if (CudaIsLive()) {
    return absl::FailedPreconditionError(
        "CUDA has started in the forkserver, so none of its children could use "
        "it. Start CUDA after tine::Init and outside the preload function, or "
        "use spawn");
  }
  EndOpenMp();
  PauseOpenBlas();
  // Threads that were told to end may take a moment to.
  const Deadline give_up = DeadlineAfter(absl::Seconds(1));
  while (const int threads = ForeignThreadCount()) {
    if (Clock::now() >= give_up) {
      return absl::FailedPreconditionError(absl::StrCat(
          "The forkserver has ", threads,
          " other threads, which its children would lack. Start threads after "
          "tine::Init and outside the preload function, or use spawn"));
    }
    poll(nullptr, 0, 1);
  }
  return absl::OkStatus();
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
      pollfd watched[] = {{parent_.fd(), POLLIN, 0}, {exits.get(), POLLIN, 0}};
      if (!parent_.has_frames() && poll(watched, 2, -1) < 0) continue;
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
    absl::StatusOr<ForkRequest> request =
        FromMessage<ForkRequest>(std::exchange(frame.message, Message()));
    absl::StatusOr<pid_t> pid =
        request.ok() ? Fork(*request) : request.status();
    if (pid.ok()) {
      ids_[*pid] = frame.id;
    } else {
      parent_.SendOutcome({}, FrameType::kForkRefused, frame.id, pid.status());
    }
  }

  static absl::StatusOr<pid_t> Fork(ForkRequest& request) {
    auto& [socket, read_end, write_end] = request;
    DescriptorPair lifeline = {std::move(read_end), std::move(write_end)};
    return ForkChild(socket, lifeline, {}, &RestoreSignals);
  }

  void ReapAll() {
    while (true) {
      siginfo_t info{};
      if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
          info.si_pid == 0) {
        return;
      }
      // Absent for a process that the preload function started.
      const auto child = ids_.extract(info.si_pid);
      if (child) kill(-info.si_pid, SIGKILL);
      int status = 0;
      rusage usage{};
      wait4(info.si_pid, &status, WNOHANG, &usage);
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
};

}  // namespace

absl::Status ServeForks(bool has_preload) {
  ParentLink& parent = ParentLink::Get();
  std::shared_ptr<void> preloaded;
  if (has_preload) {
    TINE_ASSIGN_OR_RETURN(Message call, parent.Receive().message);
    TINE_RETURN_IF_ERROR(RunCall(std::move(call), preloaded).status());
  }
  TINE_RETURN_IF_ERROR(CheckFitToFork());
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr exits, ListenForExits());
  CloseStandardStreams();
  TINE_RETURN_IF_ERROR(parent.Send(FrameType::kReady, 0));
  Server().Run(*exits);
}

}  // namespace tine::internal
