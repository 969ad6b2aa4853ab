#include "tine/tests/launcher/process/harness.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

#include "gtest/gtest.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine::test {

void Isolated(absl::FunctionRef<void()> body) {
  auto child = LaunchClosure({.start_method = StartMethod::kFork}, [&] {
    body();
    return std::pair(testing::Test::HasFailure(), testing::Test::IsSkipped());
  });
  ASSERT_OK(child);
  const auto ending = child->Join(3 * kPatience);
  ASSERT_OK(ending);
  ASSERT_FALSE(ending->first) << "The isolated process failed, as shown above";
  if (ending->second) GTEST_SKIP() << "For the reason shown above";
}

bool ImitateOldKernel() {
  constexpr uint32_t kPidfdSendSignal = 424;
  constexpr uint32_t kPidfdOpen = 434;
  constexpr uint32_t kCloseRange = 436;
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kPidfdSendSignal, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kPidfdOpen, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kCloseRange, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS)};
  const sock_fprog program{std::size(filter), filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

int HoldUpExec() {
  // SECCOMP_RET_USER_NOTIF and SECCOMP_FILTER_FLAG_NEW_LISTENER, of Linux 5.0.
  constexpr uint32_t kAskListener = 0x7fc00000;
  constexpr uint32_t kNewListener = 1U << 3;
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, kAskListener)};
  const sock_fprog program{std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return -1;
  return static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kNewListener, &program));
}

void GiveUpCapabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  ASSERT_EQ(syscall(SYS_capset, &header, none), 0);
}

void SetSoftLimit(int resource, rlim_t value) {
  const auto which = static_cast<__rlimit_resource>(resource);
  rlimit limit{};
  getrlimit(which, &limit);
  limit.rlim_cur = value;
  ASSERT_EQ(setrlimit(which, &limit), 0);
}

std::vector<int> OwnCpus() {
  cpu_set_t mask;
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

bool Ends(pid_t pid) {
  return Eventually([&] { return !IsRunning(pid); });
}

bool IsReadable(int fd, int timeout_ms) {
  pollfd entry{.fd = fd, .events = POLLIN, .revents = 0};
  return poll(&entry, 1, timeout_ms) == 1;
}

}  // namespace tine::test
