#include "tine/launcher/process/internal/parent/direct_child.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/modules.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/reactor/exit_watch.h"
#include "tine/launcher/process/internal/call/builds.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/parent/exec.h"
#include "tine/launcher/process/internal/parent/reap.h"
#include "tine/launcher/process/internal/parent/spawn_failure.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"
#include "tine/serialization/internal/typed_message.h"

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

// Most surroundings apply after Init, as under the other methods. These few
// apply from the start: main, before Init, must not read the parent's input.
absl::StatusOr<Surroundings> SurroundingsBeforeInit(const Surroundings& later) {
  Surroundings early;
  early.cpus = later.cpus;
  early.priority = later.priority;
  TINE_ASSIGN_OR_RETURN(DescriptorPtr nothing,
                        Descriptor::Open(OnFork::kClose, "open /dev/null", [] {
                          return open("/dev/null", O_RDONLY | O_CLOEXEC);
                        }));
  early.descriptors.emplace_back(STDIN_FILENO, std::move(nothing));
  // Relative paths, in argv or in LD_LIBRARY_PATH, start where they first did.
  const char* start = StateAtLoad().directory;
  if (start != nullptr && access(start, X_OK) == 0) {
    TINE_ASSIGN_OR_RETURN(
        early.directory,
        Descriptor::Open(OnFork::kClose, "open the first directory", [&] {
          return open(start, O_PATH | O_DIRECTORY | O_CLOEXEC);
        }));
  }
  return early;
}

// Gives what `run` does, with `lock` released meanwhile, unless that is null.
// The thread cannot be cancelled there. A forked child never undoes that, so a
// cancellation that was meant for this thread does not unwind the child into
// the parent's code.
template <typename Run>
auto Unlocked(Reactor::Lock* lock, const Run& run) {
  if (lock == nullptr) return run();
  lock->unlock();
  const absl::Cleanup relock = [lock] { lock->lock(); };
  const DeferCancellation defer;
  return run();
}

class DirectChild final : public Child {
 public:
  absl::Status Fork(Reactor::Lock& lock, const LaunchPlan& plan,
                    const Message& call) {
    TINE_ASSIGN_OR_RETURN(const Surroundings surroundings, Prepare(plan));
    TINE_ASSIGN_OR_RETURN(DescriptorPtr socket, connection().Open());
    TINE_ASSIGN_OR_RETURN(const Message encoded, ToMessage(surroundings));
    TINE_RETURN_IF_ERROR(Send(FrameType::kSurroundings, 0, encoded));
    TINE_ASSIGN_OR_RETURN(Packet packet,
                          Packet::Make(FrameType::kCall, 0, call));
    // The call is queued first, so that the child need not wait for it, unless
    // the child must not end before there is a pidfd to keep its exit status.
    std::optional<Packet> held_back;
    if (ProgramMayReapChildren()) {
      held_back = std::move(packet);
    } else {
      TINE_RETURN_IF_ERROR(Send(std::move(packet)));
    }
    const auto fork = [&] {
      return ForkChild(socket, lifeline(), call.local_tensors);
    };
    TINE_ASSIGN_OR_RETURN(const pid_t pid, Unlocked(&lock, fork));
    absl::Cleanup discard = [pid] { KillAndReap(pid); };
    SetPid(pid, OpenPidfd(pid));
    if (held_back) TINE_RETURN_IF_ERROR(Send(*std::move(held_back)));
    std::move(discard).Cancel();
    return Adopt();
  }

  absl::Status Spawn(Reactor::Lock* lock, const LaunchPlan& plan,
                     const Message& call) {
    TINE_RETURN_IF_ERROR(CheckInitWasCalled());
    const std::string environment =
        SpawnEnvironment(plan.surroundings.environment.value(),
                         plan.surroundings.chosen_loader_variables);
    environment_digest_ = std::hash<std::string>()(environment);
    TINE_RETURN_IF_ERROR(SpawnFailure::Get().Check(environment_digest_));
    TINE_ASSIGN_OR_RETURN(const Modules modules, LoadedModules());
    TINE_ASSIGN_OR_RETURN(Surroundings surroundings, Prepare(plan));
    TINE_ASSIGN_OR_RETURN(DescriptorPtr socket, connection().Open());
    const auto execute = [&]() -> absl::StatusOr<RunningProgram> {
      TINE_ASSIGN_OR_RETURN(const Surroundings early,
                            SurroundingsBeforeInit(plan.surroundings));
      const std::string marker =
          absl::StrCat(kChildVariable, "=", socket->get(), " ", getpid());
      return Execute({.paths = {StateAtLoad().program},
                      .arguments = *StartupArguments(),
                      .environment = marker + '\0' + environment,
                      .kept_fd = socket->get(),
                      .ignored_signals = StartupIgnoredSignals()},
                     early, lifeline());
    };
    TINE_ASSIGN_OR_RETURN(RunningProgram running, Unlocked(lock, execute));
    absl::Cleanup discard = [pid = running.pid] { KillAndReap(pid); };
    SetPid(running.pid, std::move(running.pidfd));
    before_init_ = true;
    socket = nullptr;
    // Only now, since this can go on while the child is being loaded.
    surroundings.builds = ListBuilds(*modules);
    TINE_RETURN_IF_ERROR(SendStart(surroundings, call));
    std::move(discard).Cancel();
    return Adopt();
  }

  absl::Status Run(Reactor::Lock& lock, const LaunchPlan& plan,
                   std::vector<std::string> arguments) {
    TINE_ASSIGN_OR_RETURN(const Surroundings surroundings, Prepare(plan));
    const std::string& environment = surroundings.environment.value();
    const auto execute = [&] {
      return Execute({.paths = SearchPaths(arguments[0], environment),
                      .arguments = std::move(arguments),
                      .environment = environment},
                     surroundings, lifeline());
    };
    TINE_ASSIGN_OR_RETURN(RunningProgram running, Unlocked(&lock, execute));
    SetPid(running.pid, std::move(running.pidfd));
    return Adopt();
  }

 private:
  // Takes charge of the process, or if that fails or throws, disposes of it.
  absl::Status Adopt() {
    absl::Cleanup discard = [this] { KillAndReap(pid()); };
    exit_watch_.Start(pidfd(), [this] { Reap(); });
    // Listening starts only now. While the lock was released,
    // another thread could have read the child's first frames before the caller
    // had set its listener.
    TINE_RETURN_IF_ERROR(connection().Listen());
    KeepAliveUntilExit();
    std::move(discard).Cancel();
    return absl::OkStatus();
  }

  void Reap() {
    if (const std::optional<ExitInfo> exit = TryReap(pid(), pidfd())) {
      reaped_ = *exit;
      Finish(*exit);
    }
  }

  void OnFrame(Frame& frame) override {
    if (frame.type != FrameType::kStarted) return Child::OnFrame(frame);
    if (std::exchange(before_init_, false)) SpawnFailure::Get().OnReachedInit();
  }

  void OnHangUp() override { exit_watch_.Hurry(); }

  void OnFinish() override {
    exit_watch_.Stop();
    if (!before_init_ || result().has_value()) return;
    // As the child's result, since it would recur, unlike a crash.
    const absl::Status error =
        SpawnFailure::Get().OnEndedEarly(pid(), reaped_, environment_digest_);
    if (!error.ok()) result().Set(error);
  }

  ExitWatch exit_watch_;
  ExitInfo reaped_;
  // Whether this is a spawned child that has not said that it reached Init.
  bool before_init_ = false;
  size_t environment_digest_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Child>> ForkDirectly(Reactor::Lock& lock,
                                                    const LaunchPlan& plan,
                                                    const Message& call) {
  auto child = std::make_shared<DirectChild>();
  TINE_RETURN_IF_ERROR(child->Fork(lock, plan, call));
  return child;
}

absl::StatusOr<std::shared_ptr<Child>> Spawn(Reactor::Lock* lock,
                                             const LaunchPlan& plan,
                                             const Message& call) {
  auto child = std::make_shared<DirectChild>();
  TINE_RETURN_IF_ERROR(child->Spawn(lock, plan, call));
  return child;
}

absl::StatusOr<std::shared_ptr<Child>> StartCommand(
    Reactor::Lock& lock, const LaunchPlan& plan,
    std::vector<std::string> arguments) {
  auto child = std::make_shared<DirectChild>();
  TINE_RETURN_IF_ERROR(child->Run(lock, plan, std::move(arguments)));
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
