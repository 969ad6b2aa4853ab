// Waiters sleep, however many there are, and still learn of a lost peer.

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "tine/launcher/group/barrier.h"
#include "tine/launcher/group/event.h"
#include "tine/launcher/group/internal/peers.h"
#include "tine/launcher/group/internal/presence.h"
#include "tine/launcher/group/internal/shared_block.h"
#include "tine/launcher/group/mutex.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/board.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using internal::PeerTable;
using internal::Presence;
using internal::SharedBlock;
using test::Board;
using test::Fails;
using test::kPatience;

TINE_TEST_SUITE(WaitersTest);

constexpr int kThreads = 100;

int64_t SleepsOfThisThread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// How often a thread went to sleep, on average, in a `wait` that times out.
double SleepsIn(absl::FunctionRef<absl::Status()> wait) {
  std::atomic<int64_t> total = 0;
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const int64_t before = SleepsOfThisThread();
      const absl::Status status = wait();
      total += SleepsOfThisThread() - before;
      EXPECT_TRUE(Fails(status, Code::kDeadlineExceeded));
    });
  }
  threads.clear();
  return static_cast<double>(total) / kThreads;
}

// It would be 80 if each woke for every check.
TEST(IdleWaitersTest, MostAtABarrierSleepThroughItsChecks) {
  const Barrier barrier = MakeBarrier(kThreads + 1).value();
  EXPECT_LT(SleepsIn([&] { return barrier.Wait(absl::Seconds(2)); }), 20);
}

TEST(IdleWaitersTest, ThoseForAnEventSleepOnce) {
  if (test::kSanitized) {
    GTEST_SKIP() << "The threads also sleep on the sanitizer's locks";
  }
  const Event event = MakeEvent().value();
  EXPECT_LT(SleepsIn([&] { return event.Wait(absl::Seconds(3.5)); }), 3);
}

TEST(IdleWaitersTest, ThoseForAMutexWakeRarely) {
  const Mutex mutex = MakeMutex().value();
  const MutexLock lock = mutex.Lock().value();
  EXPECT_LT(SleepsIn([&] { return mutex.Lock(absl::Seconds(2)).status(); }),
            20);
}

// Launches waiters that arrive in order, and that outnumber the distinct times
// for which they sleep.
std::vector<Process<void>> LaunchWaiters(const Context& context,
                                         const Barrier& barrier) {
  const Board board = Board::Make();
  std::vector<Process<void>> waiters;
  for (int count = 1; count <= 45; ++count) {
    waiters.push_back(Launch(
                          context,
                          [](const Barrier& all, const Board& b) {
                            ++b[0];
                            return all.Wait();
                          },
                          barrier, board)
                          .value());
    board.Await(0, count);
    // Once it has counted itself, it can sleep only at the barrier.
    const std::string stat =
        absl::StrCat("/proc/", waiters.back().pid(), "/stat");
    EXPECT_TRUE(test::Eventually([&] {
      return test::ReadFile(stat).find(") S ") != std::string::npos;
    }));
  }
  return waiters;
}

TEST_P(WaitersTest, AKilledWaiterBreaksTheBarrier) {
  const Barrier barrier = MakeBarrier(100).value();
  std::vector<Process<void>> waiters = LaunchWaiters(context(), barrier);
  ASSERT_OK(waiters[20].Signal(SIGKILL));
  const std::string who = absl::StrCat("process ", waiters[20].pid());
  EXPECT_TRUE(Fails(waiters.front().Join(kPatience), Code::kAborted, who));
  EXPECT_TRUE(Fails(waiters.back().Join(kPatience), Code::kAborted, who));
}

// In this and the next, whichever waiter was checking cannot go on.
TEST_P(WaitersTest, TheLastToArriveFindsALossWhileTheRestAreStopped) {
  const Barrier barrier = MakeBarrier(100).value();
  auto absent =
      Launch(context(), [](const Barrier&) { test::Hang(); }, barrier).value();
  std::vector<Process<void>> waiters = LaunchWaiters(context(), barrier);
  // The last is stopped too for a while, so that it is not the one checking.
  test::Stop(waiters.back().pid());
  absl::SleepFor(absl::Milliseconds(100));
  for (size_t i = 0; i + 1 < waiters.size(); ++i) test::Stop(waiters[i].pid());
  ASSERT_OK(waiters.back().Signal(SIGCONT));
  ASSERT_OK(absent.Signal(SIGKILL));
  EXPECT_TRUE(Fails(waiters.back().Join(kPatience), Code::kAborted,
                    absl::StrCat("process ", absent.pid())));
}

TEST_P(WaitersTest, TheLastToArriveFindsThatTheRestWereKilled) {
  const Barrier barrier = MakeBarrier(100).value();
  std::vector<Process<void>> waiters = LaunchWaiters(context(), barrier);
  // All are stopped first, or one would report the death of another.
  for (size_t i = 0; i + 1 < waiters.size(); ++i) test::Stop(waiters[i].pid());
  for (size_t i = 0; i + 1 < waiters.size(); ++i) {
    ASSERT_OK(waiters[i].Signal(SIGKILL));
  }
  EXPECT_TRUE(Fails(waiters.back().Join(kPatience), Code::kAborted, "broken"));
}

TEST(PresenceTest, IsHeldUntilItsHolderLetsGoOrDies) {
  const auto block = SharedBlock::Create(sizeof(Presence)).value();
  Presence& presence = block->as<Presence>();
  ASSERT_TRUE(presence.SetUp());
  {
    const Presence::Hold hold(&presence);
    EXPECT_TRUE(presence.held());
  }
  EXPECT_FALSE(presence.held());
  auto holder = LaunchClosure({.start_method = StartMethod::kFork}, [&] {
                  const Presence::Hold hold(&presence);
                  test::Hang();
                }).value();
  ASSERT_TRUE(test::Eventually([&] { return presence.held(); }));
  ASSERT_OK(holder.Signal(SIGKILL));
  EXPECT_TRUE(test::Eventually([&] { return !presence.held(); }));
}

TEST(PeerTableTest, AsksAboutAFewLocksAtATimeAndOnlyThoseInDoubt) {
  const auto block = SharedBlock::Create(sizeof(PeerTable)).value();
  PeerTable& table = block->as<PeerTable>();
  const internal::Descriptor& file = *block->file;
  constexpr uint32_t kAlive = 2 * PeerTable::kLocksPerCheck;
  const internal::DescriptorPtr alive = PeerTable::Reopen(file).value();
  for (uint32_t i = 0; i < kAlive; ++i) ASSERT_OK(table.Join(*alive, 1));
  ASSERT_OK(table.Join(*PeerTable::Reopen(file).value(), 2));

  EXPECT_EQ(table.FindLost(file, [](uint32_t slot) { return slot < kAlive; }),
            2);
  const auto unknown = [](uint32_t) { return false; };
  EXPECT_EQ(table.FindLost(file, unknown), std::nullopt);
  EXPECT_EQ(table.FindLost(file, unknown), std::nullopt);
  EXPECT_EQ(table.FindLost(file, unknown), 2);
}

}  // namespace
}  // namespace tine
