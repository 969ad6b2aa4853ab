// The child that a forkserver forks ahead of the next launch.

#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/core/os/fd.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/fork_server.h"
#include "tine/launcher/process/process.h"
#include "tine/launcher/process/seed.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Board;
using test::ChildrenOf;
using test::Ends;
using test::Eventually;
using test::Fails;
using test::Isolated;
using test::kPatience;

// The parameter is the method by which the server is made.
TINE_TEST_SUITE(WaitingChildTest);

std::string ProcFile(pid_t pid, const char* name) {
  return test::ReadFile(absl::StrCat("/proc/", pid, "/", name));
}

bool IsReaped(pid_t pid) { return kill(pid, 0) != 0; }

pid_t PidOfALaunch(const ForkServer& server) {
  return Launch(server.context(), &getpid).value().Join(kPatience).value();
}

// Waits until the server has a child that is asleep, waiting for a launch.
pid_t WaitingChildOf(const ForkServer& server) {
  pid_t found = 0;
  EXPECT_TRUE(Eventually([&] {
    for (const pid_t pid : ChildrenOf(server.pid())) {
      if (ProcFile(pid, "stat").find("(tine-waiting) S") != std::string::npos) {
        found = pid;
      }
    }
    return found != 0;
  }));
  // To kill(), 0 would mean this test's whole group.
  if (found == 0) std::abort();
  return found;
}

// Launches until the server keeps a child waiting, and gives that child.
pid_t Use(const ForkServer& server) {
  for (int i = 0; i < 3; ++i) PidOfALaunch(server);
  return WaitingChildOf(server);
}

// Has cell 0 count the forks of this process and its descendants.
void CountForks(const Board& board) {
  static const Board* forks = nullptr;
  forks = new Board(board);
  pthread_atfork([] { ++(*forks)[0]; }, nullptr, nullptr);
}

TEST_P(WaitingChildTest, OnlyAThirdLaunchHasTheServerForkAhead) {
  const Board forks = Board::Make();
  const ForkServer server =
      LaunchForkServer(context(), &CountForks, forks).value();
  for (int i = 0; i < 2; ++i) {
    PidOfALaunch(server);
    Pool pool = LaunchPool(server.context(), {.workers = 4}).value();
    EXPECT_OK(pool.WaitUntilReady());
    EXPECT_OK(pool.Close());
  }
  EXPECT_EQ(forks[0].load(), 10);
  EXPECT_THAT(ChildrenOf(server.pid()), testing::IsEmpty());

  PidOfALaunch(server);
  for (int i = 0; i < 5; ++i) {
    const pid_t waiting = WaitingChildOf(server);
    EXPECT_THAT(ChildrenOf(server.pid()), testing::ElementsAre(waiting));
    PidOfALaunch(server);
    // It was either used, or too slow to answer.
    EXPECT_TRUE(Eventually([&] { return IsReaped(waiting); }));
  }
  EXPECT_TRUE(Eventually([&] {
    const pid_t waiting = WaitingChildOf(server);
    return PidOfALaunch(server) == waiting;
  }));
}

int preloaded = 0;

TEST_P(WaitingChildTest, GetsItsSurroundingsAtLaunchAndIsReportedOn) {
  const ForkServer server =
      LaunchForkServer(context(), [] { preloaded = 42; }).value();
  Use(server);
  Context changed = server.context();
  changed.process = {.environment = {{"LATE", "yes"}},
                     .directory = "/proc",
                     .standard_output = Stdio::Capture(),
                     .name = "renamed"};
  auto child = Launch(changed, [] {
    std::printf("%s %s %d %s", std::getenv("LATE"),
                std::filesystem::current_path().c_str(), preloaded,
                ProcFile(getpid(), "comm").c_str());
    std::fflush(stdout);
    while (std::clock() < CLOCKS_PER_SEC / 50) {
    }
    _exit(getpgrp() == getpid() ? 3 : 4);
  });
  EXPECT_TRUE(Fails(child->Join(kPatience), Code::kAborted, "code 3"));
  EXPECT_EQ(child->captured_output().text, "yes /proc 42 renamed\n");
  EXPECT_GE(child->exit_info().value().cpu_time, absl::Milliseconds(10));

  std::set<uint64_t> seeds;
  for (int i = 0; i < 3; ++i) {
    WaitingChildOf(server);
    seeds.insert(
        Launch(server.context(), &ProcessSeed)->Join(kPatience).value());
  }
  EXPECT_EQ(seeds.size(), 3);
}

TEST_P(WaitingChildTest, HoldsNothingOfEarlierLaunchesAndNeverWakes) {
  const ForkServer server = LaunchForkServer(context()).value();
  Use(server);
  int ends[2];
  ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
  const Fd reader(ends[0]);
  Context passing = server.context();
  passing.process.descriptors[5] = ends[1];
  auto child =
      Launch(passing, [](const Fd&) { test::Hang(); }, Fd(ends[1])).value();
  const pid_t waiting = WaitingChildOf(server);
  EXPECT_OK(child.Stop(absl::ZeroDuration()));
  EXPECT_TRUE(test::IsReadable(reader.get(), 60'000));

  // It has the counts of the times that the process has gone to sleep.
  const auto switches = [&] {
    const std::string status = ProcFile(waiting, "status");
    return status.substr(status.find("voluntary_ctxt_switches"));
  };
  EXPECT_TRUE(Eventually([&] {
    const std::string before = switches();
    usleep(200'000);
    return switches() == before;
  }));
}

TEST_P(WaitingChildTest, OneThatIsKilledOrStoppedCostsNoLaunch) {
  const ForkServer server = LaunchForkServer(context()).value();
  const pid_t server_pid = server.pid();
  pid_t waiting = Use(server);
  // Many times, since it may die before, during or after the server's request.
  for (int i = 0; i < 20; ++i) {
    kill(waiting, SIGKILL);
    if (i % 4 == 0) {
      ASSERT_TRUE(Eventually([&] { return IsReaped(waiting); }));
    }
    EXPECT_NE(PidOfALaunch(server), waiting);
    waiting = WaitingChildOf(server);
  }
  test::Stop(waiting);
  EXPECT_NE(PidOfALaunch(server), waiting);
  EXPECT_TRUE(Eventually([&] { return IsReaped(waiting); }));
  EXPECT_EQ(server.pid(), server_pid);
}

TEST_P(WaitingChildTest, OneThatADebuggerHoldsCostsNoLaunch) {
  const ForkServer server = LaunchForkServer(context()).value();
  const pid_t waiting = Use(server);
  const auto hold = [](pid_t pid, const Board& board) {
    const bool held = ptrace(PTRACE_SEIZE, pid, 0, 0) == 0 &&
                      ptrace(PTRACE_INTERRUPT, pid, 0, 0) == 0;
    board[0] = held ? 1 : 2;
    test::Hang();
  };
  const Board board = Board::Make();
  auto debugger = Launch(context(), hold, waiting, board).value();
  if (board.Await(0) == 2) GTEST_SKIP() << "ptrace is not allowed here";
  ASSERT_TRUE(Eventually([&] { return test::IsStopped(waiting); }));
  EXPECT_NE(PidOfALaunch(server), waiting);
  EXPECT_OK(debugger.Stop(absl::ZeroDuration()));
  EXPECT_TRUE(Eventually([&] { return IsReaped(waiting); }));
}

TEST_P(WaitingChildTest, IgnoresTheSignalsOfTheTimeBeforeItsLaunch) {
  const auto preload = [] { signal(SIGUSR1, [](int) { _exit(9); }); };
  const ForkServer server = LaunchForkServer(context(), preload).value();
  Use(server);
  EXPECT_TRUE(Eventually([&] {
    const pid_t waiting = WaitingChildOf(server);
    for (const int number :
         {SIGTERM, SIGINT, SIGUSR1, SIGALRM, SIGTSTP, SIGRTMIN, SIGRTMIN}) {
      kill(waiting, number);
    }
    return PidOfALaunch(server) == waiting;
  }));
  WaitingChildOf(server);
  EXPECT_TRUE(Fails(Launch(server.context(), &raise, SIGUSR1)->Join(kPatience),
                    Code::kAborted, "code 9"));
}

TEST_P(WaitingChildTest, IsReapedByAServerThatIsLetGo) {
  const Board board = Board::Make();
  Isolated([&] {
    // Stands for an init that reaps nothing.
    ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    Isolated([&] {
      for (const int stopped : {0, 1}) {
        const ForkServer server = LaunchForkServer(context()).value();
        board[stopped] = Use(server);
        if (stopped == 0) continue;
        test::Stop(board[stopped]);
        test::Stop(server.pid());
      }
    });
    EXPECT_TRUE(IsReaped(board[0]));
    EXPECT_TRUE(IsReaped(board[1]));
  });
}

TEST_P(WaitingChildTest, EndsWithAKilledServerUnlikeAChildThatWasLaunched) {
  Isolated([&] {
    // As PID 1 does, this process inherits the server's children.
    ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    const ForkServer server = LaunchForkServer(context()).value();
    Use(server);
    const Board board = Board::Make();
    const auto work = [](const Board& b) {
      b[0] = 1;
      return b.Await(1);
    };
    auto child = Launch(server.context(), work, board).value();
    board.Await(0);
    const pid_t waiting = WaitingChildOf(server);
    test::Stop(waiting);
    kill(server.pid(), SIGKILL);
    EXPECT_TRUE(Ends(waiting));
    EXPECT_TRUE(Eventually([&] { return server.pid() == 0; }));
    EXPECT_TRUE(IsReaped(waiting));
    board[1] = 7;
    EXPECT_EQ(child.Join(kPatience).value(), 7);
  });
}

TEST_P(WaitingChildTest, EndsWithAKilledParentAsDoesAChildThatWasLaunched) {
  const Board board = Board::Make();
  auto parent = LaunchClosure({.start_method = StartMethod::kFork}, [&] {
    const ForkServer server = LaunchForkServer(context()).value();
    Use(server);
    const auto child = Launch(server.context(), &test::Hang).value();
    board[0] = child.pid();
    const pid_t waiting = WaitingChildOf(server);
    test::Stop(waiting);
    board[1] = waiting;
    test::Hang();
  });
  board.Await(1);
  ASSERT_OK(parent->Signal(SIGKILL));
  EXPECT_TRUE(Ends(board[0]));
  EXPECT_TRUE(Ends(board[1]));
}

TEST(WaitingChildAtALimitTest, AForkAheadThatFailsCostsNoLaunch) {
  if (test::kThreadSanitizer) GTEST_SKIP() << "TSan's threads count too";
  Isolated([] {
    // A user of its own, whose only processes are this one and its descendants.
    if (setuid(static_cast<uid_t>(3'000'000 + getpid())) != 0) {
      GTEST_SKIP() << "It needs root";
    }
    // This process, the server and one child.
    test::SetSoftLimit(RLIMIT_NPROC, 3);
    const Board forks = Board::Make();
    const ForkServer server =
        LaunchForkServer({StartMethod::kFork}, &CountForks, forks).value();
    for (int i = 0; i < 2; ++i) PidOfALaunch(server);
    for (int i = 1; i <= 5; ++i) {
      auto child = Launch(server.context(), &test::Hang).value();
      // The child's own fork and the one that fails, and then sleep.
      ASSERT_TRUE(Eventually([&] {
        return forks[0] == 2 + 2 * i &&
               ProcFile(server.pid(), "stat").find(") S") != std::string::npos;
      }));
      EXPECT_THAT(ChildrenOf(server.pid()), testing::ElementsAre(child.pid()));
      EXPECT_OK(child.Stop(absl::ZeroDuration()));
    }
  });
}

}  // namespace
}  // namespace tine
