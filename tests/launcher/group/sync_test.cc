// The barrier, the event, the mutex and the semaphore.

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/group/barrier.h"
#include "tine/launcher/group/event.h"
#include "tine/launcher/group/group.h"
#include "tine/launcher/group/mutex.h"
#include "tine/launcher/group/semaphore.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Board;
using test::Fails;
using test::Hang;
using test::kPatience;

TINE_TEST_SUITE(SyncTest);

// Ends a spawned child before it has read its arguments.
const bool kReachesMain = [] {
  if (std::getenv("EXIT_BEFORE_MAIN") != nullptr) _exit(3);
  return true;
}();

absl::Status Meet(const Barrier& barrier) { return barrier.Wait(kPatience); }

TEST_P(SyncTest, ABarrierKeepsRanksInStep) {
  const auto work = [](Rank rank, const Barrier& barrier, const Board& board) {
    for (int round = 1; round <= 100; ++round) {
      ++board[0];
      if (absl::Status met = Meet(barrier); !met.ok()) return met;
      if (board[0] < round * rank.size) return absl::InternalError("too early");
    }
    return absl::OkStatus();
  };
  EXPECT_OK(
      LaunchGroup(context(), 4, work, MakeBarrier(4).value(), Board::Make())
          ->Join(kPatience));
}

TEST_P(SyncTest, AWaiterThatTimesOutNoLongerCounts) {
  const Barrier barrier = MakeBarrier(2).value();
  EXPECT_TRUE(Fails(barrier.Wait(absl::Milliseconds(1)),
                    Code::kDeadlineExceeded, "1 of 2"));
  EXPECT_TRUE(
      Fails(barrier.Wait(absl::ZeroDuration()), Code::kDeadlineExceeded));
  auto child = Launch(context(), &Meet, barrier);
  EXPECT_OK(Meet(barrier));
  EXPECT_OK(child->Join(kPatience));
}

TEST_P(SyncTest, ABarrierReportsAKilledPeerToAllWhoWait) {
  const Barrier barrier = MakeBarrier(3).value();
  const Board board = Board::Make();
  auto waiter = Launch(context(), &Meet, barrier);
  // Its own forked child must not keep its place for it.
  auto victim = Launch(
      context(),
      [](const Barrier&, const Board& b) {
        if (fork() != 0) b[0] = 1;
        Hang();
      },
      barrier, board);
  board.Await(0);
  EXPECT_TRUE(
      Fails(barrier.Wait(absl::Milliseconds(60)), Code::kDeadlineExceeded));
  kill(victim->pid(), SIGKILL);
  const std::string who = "process " + std::to_string(victim->pid());
  EXPECT_TRUE(Fails(Meet(barrier), Code::kAborted, who));
  EXPECT_TRUE(Fails(waiter->Join(kPatience), Code::kAborted, who));
  EXPECT_TRUE(Fails(Meet(barrier), Code::kAborted, who));
}

TEST_P(SyncTest, ABarrierReportsAPeerThatReturnedWithoutWaiting) {
  const Barrier barrier = MakeBarrier(2).value();
  auto child = Launch(context(), [](const Barrier&) {}, barrier);
  EXPECT_TRUE(Fails(Meet(barrier), Code::kAborted, "broken"));
}

TEST(BarrierTest, ReportsAPeerThatDiedBeforeReadingItsArguments) {
  const Barrier barrier = MakeBarrier(2).value();
  auto child = Launch({.start_method = StartMethod::kSpawn,
                       .process = {.environment = {{"EXIT_BEFORE_MAIN", "1"}}}},
                      &Meet, barrier);
  EXPECT_TRUE(Fails(Meet(barrier), Code::kAborted, "never took it"));
}

TEST(BarrierTest, ChecksItsCount) {
  EXPECT_TRUE(Fails(MakeBarrier(0), Code::kInvalidArgument));
  EXPECT_TRUE(Fails(MakeBarrier(kMaxBarrierCount + 1), Code::kInvalidArgument));
  EXPECT_OK(MakeBarrier(1)->Wait());
}

TEST_P(SyncTest, AnEventWakesEveryWaiter) {
  const Event event = MakeEvent().value();
  auto group = LaunchGroup(
      context(), 3, [](Rank, const Event& e) { return e.Wait(kPatience); },
      event);
  EXPECT_TRUE(
      Fails(event.Wait(absl::Milliseconds(5)), Code::kDeadlineExceeded));
  EXPECT_FALSE(group->done());
  EXPECT_OK(event.Set());
  EXPECT_OK(group->Join(kPatience));
  EXPECT_TRUE(event.is_set());
  EXPECT_OK(Launch(
                context(), [](const Event& e) { return e.Clear(); }, event)
                ->Join(kPatience));
  EXPECT_FALSE(event.is_set());
}

TEST_P(SyncTest, AMutexExcludes) {
  const auto work = [](Rank, const Mutex& mutex, const Board& board) {
    for (int i = 0; i < 50; ++i) {
      const MutexLock lock = mutex.Lock(kPatience).value();
      const int seen = board[0];
      usleep(20);
      board[0] = seen + 1;
    }
  };
  const Board board = Board::Make();
  EXPECT_OK(LaunchGroup(context(), 4, work, MakeMutex().value(), board)
                ->Join(kPatience));
  EXPECT_EQ(board[0].load(), 200);
}

TEST_P(SyncTest, AMutexReportsADeadHolderUntilItIsRecovered) {
  const Mutex mutex = MakeMutex().value();
  const Board board = Board::Make();
  auto holder = Launch(
      context(),
      [](Mutex m, const Board& b) {
        const MutexLock lock = m.Lock().value();
        m = Mutex();
        b[0] = 1;
        Hang();
      },
      mutex, board);
  board.Await(0);
  auto waiter = Launch(
      context(), [](const Mutex& m) { return m.Lock(kPatience).status(); },
      mutex);
  EXPECT_TRUE(
      Fails(mutex.Lock(absl::Milliseconds(20)), Code::kDeadlineExceeded));
  EXPECT_OK(holder->Signal(SIGKILL));
  const std::string who = "Process " + std::to_string(holder->pid());
  EXPECT_TRUE(Fails(waiter->Join(kPatience), Code::kAborted, who));
  EXPECT_TRUE(Fails(mutex.Lock(kPatience), Code::kAborted, who));
  EXPECT_OK(mutex.Recover(kPatience));
  const absl::StatusOr<MutexLock> lock = mutex.Lock(absl::ZeroDuration());
  EXPECT_OK(lock);
  EXPECT_TRUE(
      Fails(mutex.Lock(kPatience), Code::kFailedPrecondition, "already"));
}

TEST_P(SyncTest, ASemaphoreAdmitsNoMoreThanItsCount) {
  const auto work = [](Rank, const Semaphore& semaphore, const Board& board) {
    const auto loop = [&] {
      for (int i = 0; i < 100; ++i) {
        const SemaphorePermit permit = semaphore.Acquire(kPatience).value();
        if (++board[0] > 3) ++board[1];
        if (i % 4 == 0) usleep(20);
        --board[0];
      }
    };
    const std::jthread other(loop);
    loop();
  };
  const Board board = Board::Make();
  EXPECT_OK(LaunchGroup(context(), 4, work, MakeSemaphore(3).value(), board)
                ->Join(kPatience));
  EXPECT_EQ(board[1].load(), 0);
}

// Takes `count` permits, counts itself in cell 0, and never ends.
void HoldPermits(const Semaphore& semaphore, int count, const Board& board) {
  std::vector<SemaphorePermit> permits;
  permits.reserve(count);
  for (int i = 0; i < count; ++i) {
    permits.push_back(semaphore.Acquire(kPatience).value());
  }
  // Its own forked child must neither release the permits nor keep them.
  if (fork() == 0) {
    permits.clear();
    setsid();  // To outlive the holder, whose process group is killed with it.
    ++board[0];
    _exit(board.Await(2) ? 0 : 1);
  }
  ++board[0];
  Hang();
}

absl::Status AwaitPermit(const Semaphore& semaphore, const Board& board) {
  ++board[1];
  return semaphore.Acquire(kPatience).status();
}

TEST_P(SyncTest, ASemaphoreReportsADeadHolderUntilItIsRecovered) {
  const Semaphore semaphore = MakeSemaphore(3).value();
  const Board board = Board::Make();
  std::optional own = semaphore.Acquire().value();
  auto holder = Launch(context(), &HoldPermits, semaphore, 2, board);
  board.Await(0, 2);
  auto waiter = Launch(context(), &AwaitPermit, semaphore, board);
  board.Await(1);
  EXPECT_TRUE(Fails(semaphore.Recover(absl::Milliseconds(20)),
                    Code::kDeadlineExceeded));
  kill(holder->pid(), SIGKILL);
  const std::string who = "Process " + std::to_string(holder->pid());
  EXPECT_TRUE(Fails(waiter->Join(kPatience), Code::kAborted, who));
  own.reset();
  EXPECT_TRUE(
      Fails(semaphore.Acquire(absl::ZeroDuration()), Code::kAborted, who));
  const absl::StatusOr<SemaphorePermit> all[] = {
      semaphore.Recover(absl::ZeroDuration()),
      semaphore.Acquire(absl::ZeroDuration()),
      semaphore.Acquire(absl::ZeroDuration())};
  for (const auto& permit : all) EXPECT_OK(permit);
  EXPECT_TRUE(
      Fails(semaphore.Acquire(absl::ZeroDuration()), Code::kDeadlineExceeded));
  board[2] = 1;
}

TEST_P(SyncTest, ASemaphoreNamesEachDeadHolder) {
  const Semaphore semaphore = MakeSemaphore(2).value();
  const Board board = Board::Make();
  board[2] = 1;
  auto first = Launch(context(), &HoldPermits, semaphore, 1, board).value();
  auto second = Launch(context(), &HoldPermits, semaphore, 1, board).value();
  board.Await(0, 4);
  ASSERT_OK(first.Stop());
  ASSERT_OK(second.Stop());
  for (const pid_t pid : {first.pid(), second.pid()}) {
    EXPECT_TRUE(Fails(semaphore.Acquire(kPatience), Code::kAborted,
                      "rocess " + std::to_string(pid)));
  }
}

TEST_P(SyncTest, ASemaphoresStoppedAndKilledWaitersBlockNoOne) {
  const Semaphore semaphore = MakeSemaphore(1).value();
  const Board board = Board::Make();
  std::optional own = semaphore.Acquire().value();
  auto stopped = Launch(context(), &AwaitPermit, semaphore, board);
  auto killed = Launch(context(), &AwaitPermit, semaphore, board);
  auto served = Launch(context(), &AwaitPermit, semaphore, board);
  board.Await(1, 3);
  test::Stop(stopped->pid());
  EXPECT_OK(killed->Signal(SIGKILL));
  EXPECT_TRUE(Fails(killed->Join(kPatience), Code::kAborted, "SIGKILL"));
  own.reset();
  EXPECT_OK(served->Join(kPatience));
  EXPECT_OK(stopped->Signal(SIGCONT));
  EXPECT_OK(stopped->Join(kPatience));
}

TEST_P(SyncTest, KillsAtAnyMomentCostASemaphoreNoPermit) {
  const auto churn = [](const Semaphore& semaphore, const Board& board) {
    while (semaphore.Recover(kPatience).ok()) ++board[0];
  };
  const Semaphore semaphore = MakeSemaphore(2).value();
  const Board board = Board::Make();
  for (int round = 0; round < 8; ++round) {
    auto first = Launch(context(), churn, semaphore, board);
    auto second = Launch(context(), churn, semaphore, board);
    board.Await(0, board[0] + 100);
    for (auto* child : {&*first, &*second}) {
      EXPECT_OK(child->Signal(SIGKILL));
      EXPECT_TRUE(Fails(child->Join(kPatience), Code::kAborted, "SIGKILL"));
    }
    const auto permit = semaphore.Recover(kPatience);
    EXPECT_OK(permit);
    EXPECT_OK(semaphore.Acquire(kPatience));
  }
}

TEST(SemaphoreTest, APermitOutlivesItsThreadAndCanBeReplaced) {
  const Semaphore semaphore = MakeSemaphore(2).value();
  absl::StatusOr<SemaphorePermit> permit;
  std::thread([&] { permit = semaphore.Acquire(); }).join();
  for (int i = 0; i < 3; ++i) {
    permit = semaphore.Acquire(absl::ZeroDuration());
    EXPECT_OK(permit);
  }
}

TEST(SemaphoreTest, ChecksItsCount) {
  EXPECT_TRUE(Fails(MakeSemaphore(0), Code::kInvalidArgument));
  EXPECT_TRUE(
      Fails(MakeSemaphore(kMaxSemaphoreCount + 1), Code::kInvalidArgument));
  const Semaphore semaphore = MakeSemaphore(kMaxSemaphoreCount).value();
  EXPECT_OK(semaphore.Acquire());
}

struct All {
  Barrier barrier;
  Event event;
  Mutex mutex;
  Semaphore semaphore;
  static constexpr auto kTineFields =
      std::tuple(&All::barrier, &All::event, &All::mutex, &All::semaphore);
};

bool AllRefuse(const All& all) {
  return absl::IsFailedPrecondition(all.barrier.Wait()) &&
         absl::IsFailedPrecondition(all.event.Wait()) &&
         absl::IsFailedPrecondition(all.mutex.Lock().status()) &&
         absl::IsFailedPrecondition(all.semaphore.Acquire().status());
}

TEST_P(SyncTest, EmptyOnesTravelAndRefuse) {
  EXPECT_TRUE(Launch(context(), &AllRefuse, {})->Join(kPatience).value());
}

TEST(InheritedSyncTest, Refuses) {
  const All all{MakeBarrier(2).value(), MakeEvent().value(),
                MakeMutex().value(), MakeSemaphore(1).value()};
  EXPECT_TRUE(LaunchClosure({.start_method = StartMethod::kFork},
                            [&] { return AllRefuse(all); })
                  ->Join(kPatience)
                  .value());
}

}  // namespace
}  // namespace tine
