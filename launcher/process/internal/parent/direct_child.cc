#include "tine/launcher/process/internal/parent/direct_child.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/reactor/exit_watch.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/parent/exec.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

namespace tine::internal {
namespace {

// Where a shell with that environment would look for `name`.
std::vector<std::string> SearchPaths(const std::string& name,
                                     std::string_view environment) {
  if (name.find('/') != std::string::npos) return {name};
  std::string_view folders = "/usr/local/bin:/usr/bin:/bin";
  for (const std::string_view entry : absl::StrSplit(environment, '\0')) {
    if (entry.starts_with("PATH=")) folders = entry.substr(5);
  }
  std::vector<std::string> paths;
  for (const std::string_view folder : absl::StrSplit(folders, ':')) {
    paths.push_back(absl::StrCat(folder.empty() ? "." : folder, "/", name));
  }
  return paths;
}

class DirectChild final : public Child {
 public:
  absl::Status Fork(Reactor::Lock& lock, const LaunchPlan& plan,
                    const Message& call) {
    TINE_ASSIGN_OR_RETURN(DescriptorPtr socket, Connect(plan, call));
    lock.unlock();
    const absl::StatusOr<pid_t> pid =
        ForkChild(socket, lifeline(), call.local_tensors);
    lock.lock();
    return Adopt(pid);
  }

  absl::Status Spawn(const LaunchPlan& plan, const Message& call) {
    TINE_RETURN_IF_ERROR(CheckInitWasCalled());
    TINE_ASSIGN_OR_RETURN(const DescriptorPtr socket, Connect(plan, call));
    // Most surroundings apply after Init, as under the other methods. These few
    // apply from the start: main, before Init, must not read the parent's
    // input.
    Surroundings early;
    early.cpus = plan.surroundings.cpus;
    early.priority = plan.surroundings.priority;
    TINE_ASSIGN_OR_RETURN(
        DescriptorPtr nothing,
        Descriptor::Open(OnFork::kClose, "open /dev/null", [] {
          return open("/dev/null", O_RDONLY | O_CLOEXEC);
        }));
    early.descriptors.emplace_back(STDIN_FILENO, std::move(nothing));
    // Relative paths in argv, which main may open, start where they first did.
    const char* start = StateAtLoad().directory;
    if (start != nullptr && access(start, X_OK) == 0) {
      early.directory = Descriptor::Open(OnFork::kClose, "open", [&] {
                          return open(start, O_PATH | O_DIRECTORY | O_CLOEXEC);
                        }).value_or(nullptr);
    }
    const std::string marker =
        absl::StrCat(kChildVariable, "=", socket->get(), " ", getpid());
    // /proc/self/exe is this build even if its file has been replaced.
    return Adopt(Execute(
        {.paths = {"/proc/self/exe"},
         .arguments = *StartupArguments(),
         .environment = marker + '\0' + plan.surroundings.environment.value(),
         .kept_fd = socket->get(),
         .ignored_signals = StartupIgnoredSignals()},
        early, lifeline()));
  }

  absl::Status Run(const LaunchPlan& plan, std::vector<std::string> arguments) {
    TINE_ASSIGN_OR_RETURN(const Surroundings surroundings, Prepare(plan));
    const std::string& environment = surroundings.environment.value();
    return Adopt(Execute({.paths = SearchPaths(arguments[0], environment),
                          .arguments = std::move(arguments),
                          .environment = environment},
                         surroundings, lifeline()));
  }

 private:
  // Queues the surroundings and the call in the socket before the child exists,
  // so that the child need not wait for the parent.
  absl::StatusOr<DescriptorPtr> Connect(const LaunchPlan& plan,
                                        const Message& call) {
    TINE_ASSIGN_OR_RETURN(const Surroundings surroundings, Prepare(plan));
    TINE_ASSIGN_OR_RETURN(DescriptorPtr socket, connection().Open());
    TINE_RETURN_IF_ERROR(SendStart(surroundings, call));
    return socket;
  }

  absl::Status Adopt(const absl::StatusOr<pid_t>& pid) {
    TINE_RETURN_IF_ERROR(pid.status());
    KeepAliveUntilExit();
    SetPid(*pid);
    exit_watch_.Start(pidfd(), [this] { Reap(); });
    // Listening starts only now. While the lock was released for a fork,
    // another thread could have read the child's first frames before the caller
    // had set its listener.
    if (absl::Status status = connection().Listen(); !status.ok()) {
      Abort(std::move(status));
    }
    return absl::OkStatus();
  }

  void Reap() {
    siginfo_t info{};
    if (waitid(P_PID, pid(), &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
      // The program ignores SIGCHLD, or reaped the child itself.
      return Finish({});
    }
    if (info.si_pid == 0) return;
    // Before reaping: while the child is a zombie, no other process group can
    // get its number.
    kill(-pid(), SIGKILL);
    int status = 0;
    rusage usage{};
    const bool reaped = wait4(pid(), &status, WNOHANG, &usage) == pid();
    Finish(reaped ? ToExitInfo(status, usage) : ExitInfo());
  }

  void OnHangUp() override { exit_watch_.Hurry(); }
  void OnFinish() override { exit_watch_.Stop(); }

  ExitWatch exit_watch_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Child>> ForkDirectly(Reactor::Lock& lock,
                                                    const LaunchPlan& plan,
                                                    const Message& call) {
  auto child = std::make_shared<DirectChild>();
  TINE_RETURN_IF_ERROR(child->Fork(lock, plan, call));
  return child;
}

absl::StatusOr<std::shared_ptr<Child>> Spawn(const LaunchPlan& plan,
                                             const Message& call) {
  auto child = std::make_shared<DirectChild>();
  TINE_RETURN_IF_ERROR(child->Spawn(plan, call));
  return child;
}

absl::StatusOr<std::shared_ptr<Child>> StartCommand(
    const LaunchPlan& plan, std::vector<std::string> arguments) {
  auto child = std::make_shared<DirectChild>();
  TINE_RETURN_IF_ERROR(child->Run(plan, std::move(arguments)));
  return child;
}

absl::Status CheckInitWasCalled() {
  if (getauxval(AT_SECURE) != 0) {
    return absl::FailedPreconditionError(
        "A setuid or setcap program cannot use spawn or forkserver; use fork");
  }
  if (StartupArguments() != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "Spawn and forkserver need tine::Init(argc, argv) at the top of main. In "
      "a test, depend on @tine//:gtest_main");
}

}  // namespace tine::internal
