#include "tine/launcher/process/internal/parent/exec.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/child/lifeline.h"
#include "tine/launcher/process/internal/parent/reap.h"
#include "tine/launcher/process/internal/surroundings/apply.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

// glibc's clone under the name that sanitizers do not intercept: they take any
// clone for a fork, and this one shares memory.
extern "C" int __clone(int (*)(void*), void*, int, void*, ...);  // NOLINT

namespace tine::internal {
namespace {

constexpr int kCloseRangeCall = 436;  // The same on every architecture.

// How often the parent looks whether the child is stopped, and for how long.
// It counts its looks, so that time in which it was stopped too is left out.
constexpr int kPauseMilliseconds = 5;
constexpr int kMostSeconds = 20;

// The child runs in the parent's memory, so all that it needs is made first.
//
// It is no vfork, whose wait nothing can end. The two take turns over a socket
// instead: the child waits for one byte, and the parent then waits for the
// child's end to close, which exec or death does. They share the calling
// thread's errno and a sanitizer's records of that thread, so the one that is
// waiting makes only raw calls that succeed.
struct Job {
  const Program& program;
  const DescriptorPair& lifeline;
  KernelSettings settings;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::vector<int> kept;  // In rising order.
  int parents_end = -1;
  int childs_end = -1;
};

// What the child sends if it fails.
struct Report {
  int error = 0;
  // Null if it was execve that failed.
  const char* failed_step = nullptr;
};

bool CloseRanges(const std::vector<int>& kept) {
  unsigned first = 0;
  for (const int fd : kept) {
    const auto next = static_cast<unsigned>(fd);
    if (first < next && syscall(kCloseRangeCall, first, next - 1, 0) != 0) {
      return false;
    }
    first = next + 1;
  }
  return syscall(kCloseRangeCall, first, UINT_MAX, 0) == 0;
}

// Without close_range. The cost follows what is open, not the limit.
void CloseListed(const std::vector<int>& kept) {
  const auto folder = static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_CLOEXEC));
  alignas(dirent64) char entries[4096];
  int64_t size;
  while ((size = syscall(SYS_getdents64, folder, entries, sizeof entries)) >
         0) {
    for (int64_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
      at += entry->d_reclen;
      if (entry->d_name[0] == '.') continue;
      int fd = 0;
      for (const char* digit = entry->d_name; *digit != '\0'; ++digit) {
        fd = fd * 10 + (*digit - '0');
      }
      if (fd != folder && !std::ranges::binary_search(kept, fd)) {
        syscall(SYS_close, fd);
      }
    }
  }
}

// Raw calls, since a sanitizer's wrappers would change the parent's records.
void ResetSignals(const std::vector<int>& ignored) {
  // The kernel's sigaction starts with the handler: 0 is SIG_DFL, 1 is SIG_IGN.
  const uintptr_t zeros[8] = {};
  const uintptr_t ignore[8] = {1};
  for (int signal = 1; signal < NSIG; ++signal) {
    if (signal == SIGKILL || signal == SIGSTOP) continue;
    syscall(SYS_rt_sigaction, signal,
            std::ranges::count(ignored, signal) > 0 ? ignore : zeros, nullptr,
            NSIG / 8);
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, zeros, nullptr, NSIG / 8);
}

Report Prepare(Job& job) {
  const char* failed_step = TieToLifeline(job.lifeline)
                                ? job.settings.Apply()
                                : "tie the child to its parent";
  if (failed_step != nullptr) return {errno, failed_step};
  if (job.program.kept_fd >= 0) fcntl(job.program.kept_fd, F_SETFD, 0);
  if (!CloseRanges(job.kept)) CloseListed(job.kept);
  ResetSignals(job.program.ignored_signals);
  return {};
}

// It never returns, so it must leave no frame in a sanitizer's books.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] int RunJob(void* data) {
  Job& job = *static_cast<Job*>(data);
  syscall(SYS_close, job.parents_end);
  char go = 0;
  if (syscall(SYS_read, job.childs_end, &go, 1) == 1) {
    Report report = Prepare(job);
    if (report.failed_step == nullptr) {
      report.error = ENOENT;
      for (const std::string& path : job.program.paths) {
        syscall(SYS_execve, path.c_str(), job.arguments.data(),
                job.environment.data());
        if (errno != ENOENT && errno != ENOTDIR) report.error = errno;
        if (report.error != ENOENT && report.error != EACCES) break;
      }
    }
    syscall(SYS_write, job.childs_end, &report, sizeof report);
  }
  syscall(SYS_exit, 127);
  return 0;
}

// Lets the child go on, and waits until it has left this process's memory or
// reported a failure. If it does neither in time, kills it and gives false.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] bool AwaitExec(
    pid_t pid, int socket) {
  syscall(SYS_sendto, socket, "!", 1, MSG_NOSIGNAL, nullptr, 0);
  for (int looks = kMostSeconds * 1000 / kPauseMilliseconds; looks > 0;
       --looks) {
    // Older versions of gVisor report a closed peer only as POLLIN.
    pollfd end{.fd = socket, .events = POLLIN, .revents = 0};
    timespec pause{.tv_sec = 0, .tv_nsec = kPauseMilliseconds * 1'000'000L};
    syscall(SYS_ppoll, &end, 1, &pause, nullptr, 0);
    if (end.revents != 0) return true;
    siginfo_t info{};
    syscall(SYS_waitid, P_PID, pid, &info, WSTOPPED | WNOHANG | WNOWAIT,
            nullptr);
    if (info.si_pid == pid) syscall(SYS_kill, pid, SIGCONT);
  }
  syscall(SYS_kill, pid, SIGKILL);
  return false;
}

// Emulators cannot share memory between processes. A debugger takes its
// breakpoints out of a child that it lets go, and so would lose the parent's.
bool MayShareMemory() {
  return !StateAtLoad().emulated &&
         OwnStatusNumber("TracerPid", 10).value_or(0) == 0;
}

// Starts the child, which waits for AwaitExec. Sets `socket` to this side's
// end.
absl::StatusOr<pid_t> Clone(Job& job, char* stack_top, DescriptorPtr& socket) {
  const int flags = (MayShareMemory() ? CLONE_VM : 0) | SIGCHLD;
  // A fork meanwhile would keep the child's end open.
  const ForkGuard guard;
  TINE_ASSIGN_OR_RETURN(DescriptorPair ends, Descriptor::MakeSocketPair());
  if (std::ranges::binary_search(job.kept, ends[1]->get())) {
    TINE_ASSIGN_OR_RETURN(
        ends[1], Descriptor::Open(OnFork::kClose, "move a descriptor", [&] {
          return fcntl(ends[1]->get(), F_DUPFD_CLOEXEC, job.kept.back() + 1);
        }));
  }
  job.parents_end = ends[0]->get();
  job.childs_end = ends[1]->get();
  job.kept.push_back(job.childs_end);
  std::ranges::sort(job.kept);
  const pid_t pid = __clone(&RunJob, stack_top, flags, &job);
  if (pid < 0) return ErrnoError(errno, "start a process");
  socket = ends[0];
  return pid;
}

}  // namespace

absl::StatusOr<RunningProgram> Execute(Program program,
                                       const Surroundings& surroundings,
                                       const DescriptorPair& lifeline) {
  Job job{.program = program,
          .lifeline = lifeline,
          .settings = KernelSettings(surroundings),
          .arguments = {},
          .environment = EnvironmentPointers(program.environment),
          .kept = {0, 1, 2}};
  for (std::string& argument : program.arguments) {
    job.arguments.push_back(argument.data());
  }
  job.arguments.push_back(nullptr);
  for (const auto& [number, source] : surroundings.descriptors) {
    if (number > STDERR_FILENO) job.kept.push_back(number);
  }
  if (program.kept_fd >= 0) job.kept.push_back(program.kept_fd);
  std::ranges::sort(job.kept);

  constexpr size_t kStackSize = 64 << 10;
  const auto stack = std::make_unique_for_overwrite<char[]>(kStackSize);
  const DeferCancellation defer;
  // A handler that ran in the child would run in the parent's memory.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup unblock = [&] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  DescriptorPtr socket;
  TINE_ASSIGN_OR_RETURN(const pid_t pid,
                        Clone(job, stack.get() + kStackSize, socket));
  absl::Cleanup discard = [pid] { KillAndReap(pid); };
  RunningProgram running{.pid = pid, .pidfd = OpenPidfd(pid)};

  const auto execute = [&] {
    return "execute " + Printable(program.arguments.at(0));
  };
  if (!AwaitExec(pid, socket->get())) {
    return absl::DeadlineExceededError(absl::StrCat(
        "Cannot ", execute(), ": it has not started after ", kMostSeconds,
        " s. Its file system may hang, or a debugger hold it"));
  }
  Report report;
  if (recv(socket->get(), &report, sizeof report, MSG_DONTWAIT) > 0) {
    return ErrnoError(report.error, report.failed_step != nullptr
                                        ? report.failed_step
                                        : execute());
  }
  std::move(discard).Cancel();
  return running;
}

}  // namespace tine::internal
