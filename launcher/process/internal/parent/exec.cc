#include "tine/launcher/process/internal/parent/exec.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdint>
#include <memory>

#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/child/lifeline.h"
#include "tine/launcher/process/internal/surroundings/apply.h"

// glibc's clone under the name that sanitizers do not intercept: they take any
// clone for a fork, and this one shares memory.
extern "C" int __clone(int (*)(void*), void*, int, void*, ...);  // NOLINT

namespace tine::internal {
namespace {

constexpr int kCloseRangeCall = 436;  // The same on every architecture.

// The child runs in the parent's memory, so all that it needs is made first.
struct Job {
  const Program& program;
  const DescriptorPair& lifeline;
  KernelSettings settings;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::vector<int> kept;  // In rising order.
  // Set by the child if it fails.
  int error = 0;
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
    syscall(SYS_rt_sigaction, signal,
            std::ranges::count(ignored, signal) > 0 ? ignore : zeros, nullptr,
            NSIG / 8);
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, zeros, nullptr, NSIG / 8);
}

void Prepare(Job& job) {
  job.failed_step = TieToLifeline(job.lifeline) ? job.settings.Apply()
                                                : "tie the child to its parent";
  job.error = errno;
  if (job.failed_step != nullptr) return;
  if (job.program.kept_fd >= 0) fcntl(job.program.kept_fd, F_SETFD, 0);
  if (!CloseRanges(job.kept)) CloseListed(job.kept);
  job.error = 0;
  ResetSignals(job.program.ignored_signals);
}

// It never returns, so it must leave no frame in a sanitizer's books.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] int RunJob(void* data) {
  Job& job = *static_cast<Job*>(data);
  Prepare(job);
  if (job.failed_step == nullptr) {
    int error = ENOENT;
    for (const std::string& path : job.program.paths) {
      syscall(SYS_execve, path.c_str(), job.arguments.data(),
              job.environment.data());
      if (errno != ENOENT && errno != ENOTDIR) error = errno;
      if (error != ENOENT && error != EACCES) break;
    }
    job.error = error;
  }
  syscall(SYS_exit, 127);
  return 0;
}

}  // namespace

absl::StatusOr<pid_t> Execute(Program program, const Surroundings& surroundings,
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
  // A handler that ran in the child would run in the parent's memory.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = __clone(&RunJob, stack.get() + kStackSize,
                            CLONE_VM | CLONE_VFORK | SIGCHLD, &job);
  const int error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);

  if (pid < 0) return ErrnoError(error, "start a process");
  if (job.error == 0) return pid;
  RetryOnInterrupt([&] { return waitpid(pid, nullptr, 0); });
  return ErrnoError(job.error,
                    job.failed_step != nullptr
                        ? job.failed_step
                        : "execute " + Printable(program.arguments.at(0)));
}

}  // namespace tine::internal
