// Pools whose workers or servers stop or hang, and pools that run out of memory
// or descriptors on either side.

#include <pthread.h>
#include <sys/resource.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <memory>
#include <ranges>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tine/tests/launcher/pool/tasks.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/failing_allocations.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Eventually;
using test::Exposed;
using test::Fails;
using test::Isolated;
using test::kPatience;

constexpr absl::Duration kBriefly = absl::Milliseconds(30);

TINE_TEST_SUITE(PoolFaultsTest);

TEST_P(PoolFaultsTest, AStoppedServerHoldsUpNoCrashReportReplacementOrStop) {
  const ForkServer own = LaunchForkServer(context()).value();
  Pool pool =
      LaunchPool(GetParam() == StartMethod::kSpawn ? own.context() : context(),
                 {.workers = 1})
          .value();
  const pid_t server = pool.Submit(&getppid).Get(kPatience).value();
  test::Stop(server);
  EXPECT_TRUE(Fails(pool.Submit([] { _exit(3); }).Get(kPatience),
                    Code::kAborted, "code 3"));
  const pid_t worker = pool.Submit(&Pid).Get(kPatience).value();
  test::Stop(server);
  EXPECT_OK(pool.Stop(absl::ZeroDuration()));
  EXPECT_FALSE(test::IsRunning(worker));
}

TEST_P(PoolFaultsTest, AStoppedWorkerHoldsUpNoTimeoutOrClose) {
  Pool pool = LaunchPool(context(), {.workers = 1}).value();
  test::Stop(pool.Submit(&Pid).Get(kPatience).value());
  const Future<int> late = pool.Submit({.timeout = kBriefly}, &Square, 7);
  EXPECT_TRUE(Fails(late.Get(kPatience), Code::kDeadlineExceeded, "ran past"));
  test::Stop(pool.Submit(&Pid).Get(kPatience).value());
  EXPECT_OK(pool.Close(kPatience));
}

TEST_P(PoolFaultsTest, TheSetupTimeoutCoversReplacementsToo) {
  const auto hang_after_the_first = [](const Board& board) {
    if (board[0] == 1) test::Hang();
    return 0;
  };
  const Board board = Board::Make();
  Pool pool =
      LaunchPool(context(), {.workers = 1, .setup_timeout = absl::Seconds(1)},
                 hang_after_the_first, board)
          .value();
  ASSERT_OK(pool.WaitUntilReady(kPatience));
  board[0] = 1;
  EXPECT_TRUE(Fails(pool.Submit(&Die).Get(kPatience), Code::kAborted));
  EXPECT_TRUE(Fails(pool.Submit(&Pid).Get(kPatience), Code::kDeadlineExceeded,
                    "start ran past its 1s timeout"));
  EXPECT_TRUE(Fails(LaunchPool(context(), {.setup_timeout = -kBriefly}),
                    Code::kInvalidArgument, "setup_timeout"));
}

TEST(PoolTemplateTest, TheSetupTimeoutCoversTheTemplate) {
  Isolated([] {
    pthread_atfork(nullptr, nullptr, &test::Hang);
    EXPECT_TRUE(
        Fails(LaunchPool({StartMethod::kFork}, {.setup_timeout = kBriefly}),
              Code::kDeadlineExceeded, "The template"));
    EXPECT_EQ(test::ChildrenOf(getpid()).size(), 0);
  });
}

TEST_P(PoolFaultsTest, AWorkerThatHangsAsItExitsHoldsUpNoTimeoutOrStop) {
  const auto setup = [] {
    return std::shared_ptr<void>(nullptr, [](void*) { test::Hang(); });
  };
  Pool pool = LaunchPool(context(), {.workers = 1}, setup).value();
  const pid_t worker = pool.Submit(&Pid).Get(kPatience).value();
  EXPECT_TRUE(Fails(pool.Close(kBriefly), Code::kDeadlineExceeded));
  EXPECT_OK(pool.Stop(kBriefly));
  EXPECT_FALSE(test::IsRunning(worker));
}

void OverwriteMailbox(int byte) {
  std::istringstream maps(test::ReadFile("/proc/self/maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find("tine-mailbox") == std::string::npos) continue;
    const uintptr_t begin = std::stoull(line, nullptr, 16);
    const uintptr_t end =
        std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::memset(reinterpret_cast<void*>(begin), byte, end - begin);
  }
}

TEST_P(PoolFaultsTest, AWorkerThatOverwritesItsMailboxIsReplaced) {
  Pool pool = LaunchPool(context(), {.workers = 1}).value();
  for (const int byte : {0, 0xff, 0x5a}) {
    const pid_t before = pool.Submit(&Pid).Get(kPatience).value();
    const Future<void> culprit = pool.Submit(&OverwriteMailbox, byte);
    std::vector<Future<int>> later;
    later.reserve(50);
    for (int i = 0; i < 50; ++i) later.push_back(pool.Submit(&Square, i));
    EXPECT_TRUE(Fails(culprit.Get(kPatience), Code::kAborted, "overwrote"));
    for (int i = 0; i < 50; ++i) {
      EXPECT_EQ(later[i].Get(kPatience).value(), i * i);
    }
    EXPECT_NE(pool.Submit(&Pid).Get(kPatience).value(), before);
  }
}

TEST_P(PoolFaultsTest, ManyWorkersWithManyTensorsStartWithinTheInFlightLimit) {
  Isolated([&] {
    test::GiveUpCapabilities();
    test::SetSoftLimit(RLIMIT_NOFILE, 512);
    std::vector<Tensor> weights(40);
    for (Tensor& each : weights) {
      each = Tensor::Zeros({20'000}, {.shared = true}).value();
    }
    const auto count = [](const std::vector<Tensor>& all) {
      return all.size();
    };
    auto pool = LaunchPool(context(), {.workers = 50}, count, weights);
    EXPECT_OK(pool.value().WaitUntilReady(kPatience));
    EXPECT_EQ(pool->counters().workers_started, 50);
  });
}

// Lets this process's address space grow by only so much more.
void LimitGrowth(rlim_t bytes) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  test::SetSoftLimit(RLIMIT_AS, pages * getpagesize() + bytes);
}

constexpr size_t kLarge = 70 << 20;

std::string Large() { return std::string(kLarge, 'x'); }
size_t SizeOf(const std::string& text) { return text.size(); }

TEST_P(PoolFaultsTest, AMessageThatDoesNotFitInTheParentFailsAlone) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer aborts when memory runs out";
  }
  Isolated([&] {
    Pool pool = LaunchPool(context(), {.workers = 1}).value();
    const pid_t worker = pool.Submit(&Pid).Get(kPatience).value();
    const std::string argument = Large();
    // A result's buffer can be mapped, but not copied as well.
    LimitGrowth(kLarge * 3 / 2);
    EXPECT_TRUE(
        Fails(pool.Submit(&Large).Get(kPatience), Code::kResourceExhausted));
    // With no thread in Get, the result comes on tine's own.
    const Future<std::string> unawaited = pool.Submit(&Large);
    EXPECT_TRUE(
        test::IsReadable(pool.PollableFd().value(),
                         static_cast<int>(ToInt64Milliseconds(kPatience))));
    EXPECT_TRUE(Fails(unawaited.Get(kPatience), Code::kResourceExhausted));
    ReleaseIdleMemory();
    LimitGrowth(kLarge / 2);
    EXPECT_TRUE(Fails(pool.Submit(&SizeOf, argument).Get(kPatience),
                      Code::kResourceExhausted));
    EXPECT_EQ(pool.Submit(&Pid).Get(kPatience).value(), worker);
    EXPECT_OK(pool.Close(kPatience));
  });
}

TEST_P(PoolFaultsTest, AMessageThatDoesNotFitInTheWorkerFailsAlone) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer aborts when memory runs out";
  }
  for (const size_t halves : {1, 3, 5}) {
    Pool pool = LaunchPool(context(), {.workers = 1}).value();
    ASSERT_OK(pool.Submit(&LimitGrowth, kLarge * halves / 2).Get(kPatience));
    const auto echo = [](std::string text) { return text; };
    EXPECT_TRUE(Fails(pool.Submit(echo, Large()).Get(kPatience),
                      Code::kResourceExhausted))
        << halves;
    EXPECT_EQ(pool.Submit(&Square, 7).Get(kPatience).value(), 49);
    EXPECT_EQ(pool.counters().workers_started, 1);
  }
}

// Checks that `result` is `expected`, unless memory ran out.
void Expect(const absl::StatusOr<int>& result, int expected) {
  if (result.ok()) {
    EXPECT_EQ(*result, expected);
  } else {
    EXPECT_TRUE(Fails(result, Code::kResourceExhausted));
  }
}

std::vector<int> SquareAll(std::vector<int> numbers) {
  for (int& number : numbers) number *= number;
  return numbers;
}

void UseEachKindOfTask(Pool<>& pool) {
  Expect(Exposed([&] { return pool.Submit(&Square, 7).Get(kPatience); }), 49);
  Expect(Exposed(
             [&] { return pool.Batched(&SquareAll).Submit(8).Get(kPatience); }),
         64);
  const auto mapped =
      Exposed([&] { return pool.MapAll(&Square, std::views::iota(0, 4)); });
  Expect(mapped.ok() ? absl::StatusOr<int>(mapped->at(3)) : mapped.status(), 9);

  std::atomic<int> calls = 0;
  const absl::Status added = Exposed([&] {
    return pool.Submit(&Square, 6).OnDone([&](const absl::StatusOr<int>& y) {
      const test::Shelter shelter;
      Expect(y, 36);
      ++calls;
    });
  });
  EXPECT_TRUE(added.ok() ? Eventually([&] { return calls == 1; })
                         : absl::IsResourceExhausted(added))
      << added;
}

TEST_P(PoolFaultsTest, AFailedAllocationCostsAtMostOneTask) {
  Pool pool = LaunchPool(context(), {.workers = 2}).value();
  ASSERT_OK(pool.WaitUntilReady(kPatience));
  for (const int64_t in_a_row : {1, 5}) {
    EXPECT_GT(
        test::FailEachAllocation([&] { UseEachKindOfTask(pool); }, in_a_row),
        20);
  }
  EXPECT_EQ(pool.Submit(&Square, 7).Get(kPatience).value(), 49);
  EXPECT_OK(pool.Close(kPatience));
}

TEST_P(PoolFaultsTest, AFailedAllocationInAPoolsLifeLeavesNothingOpen) {
  const auto scenario = [&] {
    const Context plain = context();
    auto pool = Exposed([&] { return LaunchPool(plain, {.workers = 1}); });
    if (!pool.ok()) return Expect(pool.status(), 0);
    Expect(Exposed([&] { return pool->Submit(&Square, 7).Get(kPatience); }),
           49);
    Exposed([&] { const auto last = std::move(pool); });
  };
  const auto holdings = [] {
    return std::pair(test::DescriptorCount(),
                     test::ChildrenOf(getpid()).size());
  };
  scenario();
  const auto before = holdings();
  EXPECT_GT(test::FailEachAllocation(scenario), 20);
  EXPECT_TRUE(Eventually([&] { return holdings() == before; }))
      << testing::PrintToString(before) << testing::PrintToString(holdings());
}

TEST_P(PoolFaultsTest, CancelledTasksDoNotPileUp) {
  if (test::kSanitized) GTEST_SKIP() << "A sanitizer holds back what is freed";
  Pool pool = LaunchPool(context(), {.workers = 1, .max_queued = 4}).value();
  const Board board = Board::Make();
  pool.Submit(&Stick, board, 0);
  board.Await(0);
  const int64_t before = test::MemoryOf(getpid(), "Private_Dirty");
  for (int i = 0; i < 50'000; ++i) pool.Submit(&Square, i).Cancel();
  EXPECT_LT(test::MemoryOf(getpid(), "Private_Dirty") - before, 2 << 20);
  EXPECT_EQ(pool.counters().queued, 0);
}

TEST_P(PoolFaultsTest, DroppingAMapCancelsItemsThatWorkersHaveButNotStarted) {
  // The quick items make the pool send many at once.
  constexpr int kQuickItems = 20'000;
  const auto item = [](const Board& board, int index) {
    if (index >= kQuickItems) Hold(board);
  };
  const Board board = Board::Make();
  Pool pool = LaunchPool(
                  context(), {.workers = 2}, [](Board b) { return b; }, board)
                  .value();
  int taken = 0;
  for (const absl::Status& result : pool.Map(item, std::views::iota(0))) {
    ASSERT_OK(result);
    // Later ones may wait behind one that is held.
    if (++taken == kQuickItems - 300 || board[0] > 0) break;
  }
  board[1] = 1;
  EXPECT_OK(pool.Close(kPatience));
  EXPECT_LE(board[0], 2);
}

TEST_P(PoolFaultsTest, AThreadCancelledAsItWaitsLeavesThePoolUsable) {
  if (test::kSanitized) {
    GTEST_SKIP() << "Sanitizers lose track of a cancelled thread's stack";
  }
  Pool pool = LaunchPool(context(), {.workers = 1, .max_queued = 1}).value();
  const Board board = Board::Make();
  const Future<int> held = pool.Submit(&HoldAndGiveIndex, board);
  board.Await(0);
  const Future<int> queued = pool.Submit(&Square, 7);
  const auto cancel_during = [](absl::FunctionRef<void()> wait) {
    std::thread([&] {
      pthread_cancel(pthread_self());
      wait();
      ADD_FAILURE() << "The thread was not cancelled";
    }).join();
  };
  cancel_during([&] { held.Get().IgnoreError(); });
  cancel_during([&] { WaitAny({&held, &queued}).IgnoreError(); });
  cancel_during([&] { pool.Submit(&Square, 8); });
  cancel_during(
      [&] { pool.MapAll(&Square, std::views::iota(0, 9)).IgnoreError(); });
  cancel_during([&] { pool.Close().IgnoreError(); });
  board[1] = 1;
  EXPECT_EQ(queued.Get(kPatience).value(), 49);
  EXPECT_OK(pool.Close(kPatience));
  EXPECT_EQ(pool.counters().succeeded, 2);
}

}  // namespace
}  // namespace tine
