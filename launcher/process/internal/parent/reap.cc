#include "tine/launcher/process/internal/parent/reap.h"

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <new>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/process/internal/protocol.h"

namespace tine::internal {
namespace {

// The same on every architecture, and missing from older headers.
constexpr int kPidfdOpenCall = 434;

// struct pidfd_info, PIDFD_GET_INFO and PIDFD_INFO_EXIT of Linux 6.15, which
// older headers lack.
struct PidfdInfo {
  uint64_t mask = 0;
  uint32_t unused[13] = {};
  int32_t wait_status = 0;
};
constexpr auto kGetInfo = _IOWR(0xff, 11, PidfdInfo);
constexpr uint64_t kHasExit = 1U << 3;

// How a process that has been reaped ended, if the kernel keeps that. Absent
// for the moment in which the kernel is still recording it.
std::optional<ExitInfo> RecordedExit(const DescriptorPtr& pidfd) {
  // Twice, since the first call may see neither the process nor its record.
  for (int tries = 0; pidfd != nullptr && tries < 2; ++tries) {
    PidfdInfo info{.mask = kHasExit};
    if (ioctl(pidfd->get(), kGetInfo, &info) != 0) continue;
    if ((info.mask & kHasExit) == 0) return std::nullopt;
    return ToExitInfo(info.wait_status, {});
  }
  return ExitInfo();
}

}  // namespace

DescriptorPtr OpenPidfd(pid_t pid) try {
  const ForkGuard guard;
  const auto fd = static_cast<int>(syscall(kPidfdOpenCall, pid, 0));
  return fd < 0 ? nullptr : Descriptor::Adopt(guard, OnFork::kClose, fd);
} catch (const std::bad_alloc&) {
  return nullptr;
}

std::optional<ExitInfo> TryReap(pid_t pid, const DescriptorPtr& pidfd) {
  siginfo_t info{};
  if (waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
    return RecordedExit(pidfd);
  }
  if (info.si_pid == 0) return std::nullopt;
  // Before reaping: while the child is a zombie, no other process group can get
  // its number.
  kill(-pid, SIGKILL);
  int status = 0;
  rusage usage{};
  if (wait4(pid, &status, WNOHANG, &usage) != pid) return RecordedExit(pidfd);
  return ToExitInfo(status, usage);
}

bool ProgramMayReapChildren() {
  struct sigaction action = {};
  sigaction(SIGCHLD, nullptr, &action);
  return action.sa_handler != SIG_DFL || (action.sa_flags & SA_NOCLDWAIT) != 0;
}

void KillAndReap(pid_t pid) {
  const DeferCancellation defer;
  const Deadline give_up = DeadlineAfter(absl::Seconds(1));
  while (!TryReap(pid, nullptr) && Clock::now() < give_up) {
    kill(pid, SIGKILL);
    absl::SleepFor(absl::Microseconds(50));
  }
}

void ReapOrphansIn(pid_t group) {
  const DeferCancellation defer;
  const Deadline give_up = DeadlineAfter(absl::Seconds(1));
  // A leader that is still there has not handed on its children.
  if (kill(group, 0) == 0) return;
  for (pid_t reaped = 0; reaped >= 0 && Clock::now() < give_up;) {
    reaped = waitpid(-group, nullptr, WNOHANG);
    if (reaped == 0) absl::SleepFor(absl::Microseconds(50));
  }
}

}  // namespace tine::internal
