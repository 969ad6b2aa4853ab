// Launching at scale, and at the system's limits.

#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "tine/core/os/fd.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Fails;
using test::Hang;
using test::Isolated;
using test::kPatience;

TINE_TEST_SUITE(LimitsTest);

int Square(int x) { return x * x; }

rlim_t HardDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_max;
}

TEST_P(LimitsTest, ALaunchAtTheDescriptorLimitSaysHowToRaiseIt) {
  Isolated([&] {
    const Context capturing = context({.standard_output = Stdio::Capture()});
    ASSERT_OK(Launch(capturing, &Square, 1)->Join(kPatience));
    const int descriptors = test::DescriptorCount();
    const size_t children = test::ChildrenOf(getpid()).size();
    int failures = 0;
    // So that each step of a launch in turn is the one that runs out.
    for (int room = 0; room < 32; ++room) {
      test::SetSoftLimit(RLIMIT_NOFILE, descriptors + room);
      absl::Status status;
      if (auto child = Launch(capturing, &Square, 2); child.ok()) {
        status = child->Join(kPatience).status();
      } else {
        status = child.status();
      }
      test::SetSoftLimit(RLIMIT_NOFILE, 1000);
      if (!status.ok()) {
        ++failures;
        EXPECT_TRUE(
            Fails(status, absl::StatusCode::kResourceExhausted, "ulimit -n"));
      }
      EXPECT_EQ(test::DescriptorCount(), descriptors);
      EXPECT_EQ(test::ChildrenOf(getpid()).size(), children);
    }
    EXPECT_GT(failures, 0);
    EXPECT_LT(failures, 32);
  });
}

// Returns errno, or 0.
int SendDescriptor(int socket, int fd) {
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
  iovec byte{control, 1};
  msghdr header = {};
  header.msg_iov = &byte;
  header.msg_iovlen = 1;
  header.msg_control = control;
  header.msg_controllen = sizeof control;
  cmsghdr* rights = CMSG_FIRSTHDR(&header);
  rights->cmsg_len = CMSG_LEN(sizeof fd);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  return sendmsg(socket, &header, MSG_DONTWAIT) < 0 ? errno : 0;
}

TEST_P(LimitsTest, WaitsWhileTooManyDescriptorsAreInFlight) {
  Isolated([&] {
    ASSERT_OK(Launch(context(), &Square, 1)->Join(kPatience));
    // The cap does not bind root. Another user might not be able to read this
    // program's libraries, so for spawn root only gives up its powers.
    if (GetParam() == StartMethod::kSpawn || setuid(54322) != 0) {
      test::GiveUpCapabilities();
    }
    test::SetSoftLimit(RLIMIT_NOFILE, 100);
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    const Fd sender(ends[0]);
    const Fd receiver(ends[1]);
    int error = 0;
    while (error == 0) error = SendDescriptor(sender.get(), STDERR_FILENO);
    if (error != ETOOMANYREFS) GTEST_SKIP() << "This kernel has no such cap";

    std::jthread relief([&] {
      absl::SleepFor(absl::Milliseconds(100));
      char byte;
      while (recv(receiver.get(), &byte, 1, MSG_DONTWAIT) > 0) {
      }
    });
    auto child = Launch(
        context(), [](const Fd& fd) { return fd.valid(); },
        Fd(dup(STDERR_FILENO)));
    EXPECT_TRUE(child.value().Join(kPatience).value());
  });
}

// The system calls of a process that launches 100 children, and of all its
// descendants; or 0 if they cannot be traced.
int64_t CountCalls(const Context& context, rlim_t descriptor_limit) {
  const pid_t root = fork();
  if (root == 0) {
    test::SetSoftLimit(RLIMIT_NOFILE, descriptor_limit);
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) != 0) _exit(0);
    raise(SIGSTOP);
    for (int i = 0; i < 100; ++i) {
      if (!Launch(context, &Square, i).value().Join().ok()) _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(root, &status, 0);
  if (!WIFSTOPPED(status)) return 0;
  ptrace(PTRACE_SETOPTIONS, root, 0,
         PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
             PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC);
  ptrace(PTRACE_SYSCALL, root, 0, 0);
  int64_t stops = 0;
  for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
    if (WIFSTOPPED(status)) {
      stops += WSTOPSIG(status) == (SIGTRAP | 0x80);
      ptrace(PTRACE_SYSCALL, pid, 0, 0);
    } else if (pid == root) {
      EXPECT_EQ(status, 0);
    }
  }
  return stops / 2;
}

TEST_P(LimitsTest, TheDescriptorLimitDoesNotAddSystemCalls) {
  Isolated([&] {
    const rlimit most{1 << 20, 1 << 20};
    if (HardDescriptorLimit() < most.rlim_max) setrlimit(RLIMIT_NOFILE, &most);
    if (HardDescriptorLimit() < 4096) {
      GTEST_SKIP() << "The hard limit is too low";
    }
    // Its stand-in for close_range is what could visit every number.
    if (GetParam() == StartMethod::kSpawn && !test::ImitateOldKernel()) {
      GTEST_SKIP() << "seccomp is not allowed here";
    }
    const int64_t low = CountCalls(context(), 1024);
    if (low == 0) GTEST_SKIP() << "ptrace is not allowed here";
    // The number of waits depends on who runs first. A call for each possible
    // descriptor would add over 300,000.
    EXPECT_NEAR(CountCalls(context(), HardDescriptorLimit()), low, 10'000);
  });
}

TEST(ScaleTest, OneThreadSupervisesAThousandChildren) {
  static constexpr int kCount = 1000;
  if (HardDescriptorLimit() < 6 * kCount) {
    GTEST_SKIP() << "The hard limit on descriptors is too low";
  }
  Isolated([] {
    test::SetSoftLimit(RLIMIT_NOFILE, 6 * kCount);
    const Fd epoll(epoll_create1(EPOLL_CLOEXEC));
    std::vector<Process<void>> children;
    int threads = 0;
    for (uint32_t i = 0; i < kCount; ++i) {
      const StartMethod method = i % 20 == 0  ? StartMethod::kSpawn
                                 : i % 4 == 1 ? StartMethod::kFork
                                              : StartMethod::kForkServer;
      children.push_back(Launch({.start_method = method}, &Hang).value());
      epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.u32 = i}};
      ASSERT_EQ(epoll_ctl(epoll.get(), EPOLL_CTL_ADD,
                          children[i].PollableFd().value(), &event),
                0);
      if (i == 0) threads = test::ThreadCount();
    }
    EXPECT_EQ(test::ThreadCount(), threads);
    EXPECT_EQ(std::ranges::count(children, false, &ProcessHandle::done),
              kCount);
    for (Process<void>& child : children) {
      EXPECT_OK(child.RequestStop(kPatience));
    }
    for (int i = 0; i < kCount; ++i) {
      epoll_event event{};
      ASSERT_EQ(epoll_wait(epoll.get(), &event, 1, 60'000), 1);
      EXPECT_EQ(children[event.data.u32].exit_info().value().signal, SIGTERM);
    }
  });
}

}  // namespace
}  // namespace tine
