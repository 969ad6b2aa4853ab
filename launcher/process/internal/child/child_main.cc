#include "tine/launcher/process/internal/child/child_main.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio_ext.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <streambuf>
#include <utility>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/worker.h"
#include "tine/core/os/internal/modules.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/call/builds.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/child/exit_handlers.h"
#include "tine/launcher/process/internal/child/lifeline.h"
#include "tine/launcher/process/internal/child/linger.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/launcher/process/internal/child/stack.h"
#include "tine/launcher/process/internal/child/stack_report.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/launcher/process/internal/surroundings/apply.h"
#include "tine/launcher/process/internal/surroundings/memory_limit.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"
#include "tine/launcher/process/internal/surroundings/thread_counts.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

absl::Status CheckLibraries(const Surroundings& surroundings) {
  if (surroundings.builds.empty()) return absl::OkStatus();
  TINE_ASSIGN_OR_RETURN(const Modules own, LoadedModules());
  const char* preloads = std::getenv("LD_PRELOAD");
  return CheckBuilds(surroundings.builds, *own, preloads ? preloads : "");
}

absl::StatusOr<Message> RunWhatArrives(ParentLink& parent,
                                       const std::vector<Tensor>& inherited) {
  TINE_ASSIGN_OR_RETURN(Surroundings surroundings,
                        FromMessage<Surroundings>(parent.Receive().message));
  // Received before the limits apply, which may leave no room for descriptors.
  MakeRoomForDescriptors(surroundings);
  TINE_ASSIGN_OR_RETURN(Message call, parent.Receive().message);
  TINE_RETURN_IF_ERROR(CheckLibraries(surroundings));
  if (surroundings.stack_traces) ReportStacksFromNowOn();
  const uint64_t memory_limit = surroundings.memory_limit;
  TINE_RETURN_IF_ERROR(ApplySurroundings(std::move(surroundings)));
  if (memory_limit != 0) TINE_RETURN_IF_ERROR(LimitFurtherMemory(memory_limit));
  call.local_tensors = inherited;
  std::shared_ptr<void> no_state;
  return RunCall(std::move(call), no_state);
}

// Reaches the protected members of any stream buffer.
struct ReadAhead : std::streambuf {
  static void Drop(std::streambuf& buffer) {
    const auto size =
        (buffer.*&ReadAhead::egptr)() - (buffer.*&ReadAhead::gptr)();
    if (size > 0) (buffer.*&ReadAhead::gbump)(static_cast<int>(size));
  }
};

// What was read ahead, and any end that was met, belong to another input.
void ForgetInput() {
  // Each write would cost a new child a page fault, so look first.
  if (__fbufsize(stdin) != 0 || ferror_unlocked(stdin) != 0) {
    __fpurge(stdin);
    std::clearerr(stdin);
  }
  // After sync_with_stdio(false), std::cin has a buffer of its own.
  if (std::cin.rdbuf() != nullptr) ReadAhead::Drop(*std::cin.rdbuf());
  if (!std::cin.good()) std::cin.clear();
}

// Opens the link to the parent, or tells the parent that memory ran out.
void OpenLink(DescriptorPtr socket) {
  if (!CatchOutOfMemory([&] { ParentLink::Get().Open(socket); }).ok()) {
    ExitOutOfMemory(socket->get());
  }
}

// The first steps of a forked child. They empty `socket` and `lifeline`.
void AttachToParent(DescriptorPtr& socket, DescriptorPair& lifeline) {
  if (!TieToLifeline(lifeline)) _exit(1);
  lifeline = {};
  // What other threads printed since the flush is the parent's to write.
  if (__fpending(stdout) != 0) __fpurge(stdout);
  if (__fpending(stderr) != 0) __fpurge(stderr);
  OpenLink(std::move(socket));
}

// An exception must not leave this: in a forked child, it would unwind into the
// parent's code. pthread_exit is stopped here too.
// NOLINTNEXTLINE(bugprone-exception-escape)
[[noreturn]] void RunChild(const std::vector<Tensor>& inherited) noexcept {
  ForgetInput();
  ParentLink& parent = ParentLink::Get();
  if (!FenceOffExitHandlers()) ExitOutOfMemory(parent.fd());
  absl::StatusOr<Message> outcome =
      CatchOutOfMemory([&] { return RunWhatArrives(parent, inherited); });
  // The exit would cut short the work behind the tensors that it has sent.
  if (absl::Status gpu = CatchOutOfMemory([] { return FinishGpuWork(); });
      !gpu.ok() && outcome.ok()) {
    outcome = std::move(gpu);
  }
  FlushStandardStreams();
  parent.SendOutcome(FrameType::kResult, FrameType::kError, 0, outcome);
  const int code = outcome.ok() ? 0 : 1;
  outcome = Message();  // It holds leases too.
  CatchOutOfMemory([&] { LingerForBorrowers(code); }).IgnoreError();
  RunOwnExitHandlersAndExit(code);
}

// The number of the socket to the parent, if tine spawned this process.
std::optional<int> SocketFromParent() {
  const char* value = std::getenv(kChildVariable);
  if (value == nullptr) return std::nullopt;
  char* rest = nullptr;
  const auto fd = static_cast<int>(std::strtol(value, &rest, 10));
  // It may have leaked from a child that ran this program before reaching Init.
  if (std::strtol(rest, nullptr, 10) != StateAtLoad().parent) {
    return std::nullopt;
  }
  return fd;
}

}  // namespace

bool IsSpawnedBeforeInit() { return SocketFromParent().has_value(); }

void RunIfSpawned() {
  const std::optional<int> socket = SocketFromParent();
  unsetenv(kChildVariable);
  if (!socket) return;
  const int fd = *socket;
  // Returning would run the whole program again, and its forkserver too.
  if (getpid() != StateAtLoad().pid) {
    std::fputs("tine: main forked before tine::Init; call Init first\n",
               stderr);
    _exit(1);
  }
  // The socket carries code addresses, so whoever holds it runs what they like.
  if (getauxval(AT_SECURE) != 0) {
    std::fputs("tine: a setuid or setcap program cannot be spawned; use fork\n",
               stderr);
    _exit(1);
  }
  if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs(
        "tine: main closed a descriptor that it did not open; do that "
        "just after tine::Init\n",
        stderr);
    _exit(1);
  }
  // A copy, so that `fd` is left to report with if memory runs out.
  const absl::StatusOr<DescriptorPtr> copy = CatchOutOfMemory(
      [&] { return Descriptor::Duplicate(OnFork::kClose, fd); });
  if (!copy.ok()) ExitOutOfMemory(fd);
  close(fd);
  OpenLink(*copy);
  ParentLink::Get().SendSign(FrameType::kStarted, getpid());
  // What main printed goes where it was meant to, not into a captured stream.
  FlushStandardStreams();
  RunChild({});
}

absl::StatusOr<pid_t> ForkWithSignalsBlocked(
    std::initializer_list<Descriptor*> spared) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = Descriptor::ForkSparing(spared);
  if (pid == 0) return 0;
  const int error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid > 0) return pid;
  return ErrnoError(error, "fork");
}

absl::StatusOr<pid_t> ForkChild(DescriptorPtr& socket, DescriptorPair& lifeline,
                                const std::vector<Tensor>& inherited) {
  const size_t new_stack = StackSizeIfShort();
  FlushStandardStreams();
  PauseOpenMp();
  CudaIsLive();  // The child inherits the answer, and cannot find it out.
  TINE_ASSIGN_OR_RETURN(const pid_t pid,
                        ForkWithSignalsBlocked({socket.get(), lifeline[0].get(),
                                                lifeline[1].get()}));
  if (pid != 0) return pid;
  AttachToParent(socket, lifeline);
  RestoreStartupState();
  if (new_stack != 0) RunOnNewStack(new_stack, [&] { RunChild(inherited); });
  RunChild(inherited);
}

void RunServedChild(ForkRequest& request, void (*restore)()) {
  AttachToParent(request.socket, request.lifeline);
  ParentLink::Get().SendSign(FrameType::kStarted, getpid());
  restore();
  RunChild({});
}

}  // namespace tine::internal
