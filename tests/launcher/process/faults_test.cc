// Launches whose child or forkserver is stopped, whose thread is cancelled, or
// whose allocations fail.

#include <pthread.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/process/fork_server.h"
#include "tine/launcher/process/process.h"
#include "tine/launcher/process/seed.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/failing_allocations.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Board;
using test::Exposed;
using test::Fails;
using test::kPatience;
using test::Stop;

constexpr absl::Duration kBriefly = absl::Milliseconds(30);

TINE_TEST_SUITE(ProcessFaultsTest);

int Square(int x) { return x * x; }

// Sets cell 0, waits for cell 1, and exits with 3.
void ExitWhenTold(const Board& board) {
  board[0] = 1;
  board.Await(1);
  _exit(3);
}

TEST_P(ProcessFaultsTest, AStoppedServerHoldsUpNoLaunchCrashReportOrStop) {
  const ForkServer server = LaunchForkServer(context()).value();
  const pid_t pid = server.pid();
  Stop(pid);
  const Board board = Board::Make();
  auto crasher = Launch(server.context(), &ExitWhenTold, board).value();
  auto sleeper = Launch(server.context(), &test::Hang).value();
  EXPECT_EQ(Launch(server.context(), &Square, 7)->Join(kPatience).value(), 49);

  Stop(pid);
  board[1] = 1;
  EXPECT_TRUE(Fails(crasher.Join(kPatience), Code::kAborted, "code 3"));
  Stop(pid);
  EXPECT_OK(sleeper.Stop(absl::ZeroDuration()));
  EXPECT_EQ(sleeper.exit_info().value().signal, SIGKILL);
  EXPECT_EQ(server.pid(), pid);
  Stop(pid);
}

// Keeps `pid` stopped as a debugger does, whatever signal it is sent. Sets cell
// 0 to 1, or to 2 if that is not allowed.
void HoldAsDebugger(pid_t pid, const Board& board) {
  const bool held = ptrace(PTRACE_SEIZE, pid, 0, 0) == 0 &&
                    ptrace(PTRACE_INTERRUPT, pid, 0, 0) == 0;
  board[0] = held ? 1 : 2;
  test::Hang();
}

TEST_P(ProcessFaultsTest, AServerThatCannotBeContinuedIsReplacedOrGivenUp) {
  const ForkServer server = LaunchForkServer(context()).value();
  const pid_t pid = server.pid();
  const Board board = Board::Make();
  const auto debugger = Launch(context(), &HoldAsDebugger, pid, board);
  if (board.Await(0) == 2) GTEST_SKIP() << "ptrace is not allowed here";
  ASSERT_TRUE(test::Eventually([&] { return test::IsStopped(pid); }));
  auto child = Launch(server.context(), &Square, 7);
  const absl::StatusOr<int> result =
      child.ok() ? child->Join(kPatience) : child.status();
  if (GetParam() == StartMethod::kFork) {
    EXPECT_TRUE(Fails(result, Code::kAborted, "did not answer"));
  } else {
    EXPECT_EQ(result.value(), 49);
    EXPECT_NE(server.pid(), pid);
  }
}

TEST_P(ProcessFaultsTest, AServerIsNotBlamedForAnExitThatADebuggerHides) {
  const ForkServer server = LaunchForkServer(context()).value();
  const pid_t pid = server.pid();
  const Board board = Board::Make();
  auto child = Launch(server.context(), &test::Hang).value();
  auto debugger = Launch(context(), &HoldAsDebugger, child.pid(), board);
  if (board.Await(0) == 2) GTEST_SKIP() << "ptrace is not allowed here";
  kill(child.pid(), SIGKILL);
  ASSERT_TRUE(test::Ends(child.pid()));
  EXPECT_TRUE(Fails(child.Join(kBriefly), Code::kDeadlineExceeded));
  // More checks than a silent server gets, without waiting for their times.
  for (int check = 0; check < 1000; ++check) {
    const internal::Reactor::Lock lock = internal::Reactor::Acquire();
    internal::Reactor::Get().FireTimers(
        internal::DeadlineAfter(absl::Seconds(1)));
  }
  debugger = absl::CancelledError();
  EXPECT_TRUE(Fails(child.Join(kPatience), Code::kAborted, "SIGKILL"));
  EXPECT_EQ(server.pid(), pid);
}

TEST_P(ProcessFaultsTest, AStoppedChildHoldsUpNoTimeoutStopOrDestructor) {
  const auto stop_for_ever = [] {
    signal(SIGTERM, SIG_IGN);
    while (true) raise(SIGSTOP);
  };
  for (const bool calls_stop : {true, false}) {
    auto child = Launch(context(), stop_for_ever);
    const pid_t pid = child.value().pid();
    ASSERT_TRUE(test::Eventually([&] { return test::IsStopped(pid); }));
    EXPECT_TRUE(Fails(child->Join(kBriefly), Code::kDeadlineExceeded));
    if (calls_stop) {
      EXPECT_OK(child->Stop(kBriefly));
    } else {
      child = absl::CancelledError();
    }
    EXPECT_FALSE(test::IsRunning(pid));
  }
}

TEST_P(ProcessFaultsTest, AThreadCancelledInJoinLeavesTheChildToOthers) {
  if (test::kSanitized) {
    GTEST_SKIP() << "Sanitizers lose track of a cancelled thread's stack";
  }
  const Board board = Board::Make();
  auto child = Launch(context(), &ExitWhenTold, board).value();
  std::thread([&] {
    pthread_cancel(pthread_self());
    child.Join().IgnoreError();
    ADD_FAILURE() << "The thread was not cancelled";
  }).join();
  board[1] = 1;
  EXPECT_TRUE(Fails(child.Join(kPatience), Code::kAborted, "code 3"));
}

TEST_P(ProcessFaultsTest, AFailedAllocationFailsOneCallAndLeavesNothingOpen) {
  const Context capturing = context({.standard_output = Stdio::Capture()});
  const std::vector<std::string> words = {"one", std::string(100, 'x')};
  const auto echo = [](const std::vector<std::string>& all) { return all; };
  const auto scenario = [&] {
    auto child = Exposed([&] { return Launch(capturing, echo, words); });
    const auto result = child.ok()
                            ? Exposed([&] { return child->Join(kPatience); })
                            : child.status();
    if (result.ok()) {
      EXPECT_EQ(*result, words);
    } else {
      EXPECT_TRUE(Fails(result, Code::kResourceExhausted));
    }
    Exposed([&] { const auto last = std::move(child); });
  };
  const auto holdings = [] {
    return std::pair(test::DescriptorCount(),
                     test::ChildrenOf(getpid()).size());
  };
  scenario();
  const auto before = holdings();
  for (const int64_t in_a_row : {1, 5}) {
    EXPECT_GT(test::FailEachAllocation(scenario, in_a_row), 20);
  }
  EXPECT_EQ(Launch(context(), &Square, 7)->Join(kPatience).value(), 49);
  EXPECT_TRUE(test::Eventually([&] { return holdings() == before; }))
      << testing::PrintToString(before) << testing::PrintToString(holdings());
}

TEST_P(ProcessFaultsTest, EachProcessHasASeedOfItsOwn) {
  const ForkServer server = LaunchForkServer(context(), &ProcessSeed).value();
  std::set<uint64_t> seeds = {ProcessSeed(), ProcessSeed()};
  for (const Context& each :
       {context(), context(), server.context(), server.context()}) {
    seeds.insert(Launch(each, &ProcessSeed)->Join(kPatience).value());
  }
  EXPECT_EQ(seeds.size(), 5);
}

}  // namespace
}  // namespace tine
