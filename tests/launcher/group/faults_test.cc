// Groups, barriers, events and mutexes whose peers are stopped, whose threads
// are cancelled, or that run out of memory.

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/group/barrier.h"
#include "tine/launcher/group/event.h"
#include "tine/launcher/group/group.h"
#include "tine/launcher/group/mutex.h"
#include "tine/tests/support/board.h"
#include "tine/tests/support/failing_allocations.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Board;
using test::Exposed;
using test::Fails;
using test::kPatience;
using Code = absl::StatusCode;

constexpr absl::Duration kBriefly = absl::Milliseconds(30);

TINE_TEST_SUITE(GroupFaultsTest);

// A timeout says how many were at the barrier, with the caller.
bool AnotherWaitsAt(const Barrier& barrier) {
  return Fails(barrier.Wait(absl::ZeroDuration()), Code::kDeadlineExceeded,
               "Only 2 of");
}

void IgnoreTermAndStop(Rank /*rank*/, const Board& board) {
  signal(SIGTERM, SIG_IGN);
  ++board[0];
  while (true) raise(SIGSTOP);
}

TEST_P(GroupFaultsTest, StoppedRanksHoldUpNoTimeoutStopOrDestructor) {
  for (const bool calls_stop : {true, false}) {
    const Board board = Board::Make();
    auto group = LaunchGroup(context(), {.size = 2, .grace = kBriefly},
                             &IgnoreTermAndStop, board);
    board.Await(0, 2);
    const pid_t pid = group->processes()[1].pid();
    EXPECT_TRUE(Fails(group->Join(kBriefly), Code::kDeadlineExceeded));
    if (calls_stop) {
      EXPECT_OK(group->Stop(kBriefly));
    } else {
      group = absl::CancelledError();
    }
    EXPECT_FALSE(test::IsRunning(pid));
  }
}

TEST_P(GroupFaultsTest, APeerStoppedInsideABarrierStillCountsAndHoldsUpNoOne) {
  const Barrier barrier = MakeBarrier(3).value();
  const auto meet = [](const Barrier& b) { return b.Wait(kPatience); };
  auto stopped = Launch(context(), meet, barrier).value();
  ASSERT_TRUE(test::Eventually([&] { return AnotherWaitsAt(barrier); }));
  ASSERT_OK(stopped.Signal(SIGSTOP));
  EXPECT_TRUE(Fails(barrier.Wait(kBriefly), Code::kDeadlineExceeded, "2 of 3"));
  std::jthread third([&] { EXPECT_OK(meet(barrier)); });
  EXPECT_OK(meet(barrier));
  third.join();
  EXPECT_TRUE(Fails(barrier.Wait(kBriefly), Code::kDeadlineExceeded, "1 of 3"));
  ASSERT_OK(stopped.Signal(SIGCONT));
  EXPECT_OK(stopped.Join(kPatience));
}

TEST_P(GroupFaultsTest, AStoppedHolderKeepsAMutexUntilItGoesOn) {
  const Mutex mutex = MakeMutex().value();
  const Board board = Board::Make();
  const auto hold = [](const Mutex& m, const Board& b) {
    const MutexLock lock = m.Lock().value();
    b[0] = 1;
    b.Await(1);
  };
  auto holder = Launch(context(), hold, mutex, board).value();
  board.Await(0);
  ASSERT_OK(holder.Signal(SIGSTOP));
  EXPECT_TRUE(Fails(mutex.Lock(kBriefly), Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(mutex.Recover(kBriefly), Code::kDeadlineExceeded));
  board[1] = 1;
  ASSERT_OK(holder.Signal(SIGCONT));
  EXPECT_OK(mutex.Lock(kPatience));
}

// Cancels a thread as it begins `call`, or at the latest once that returns.
void CancelDuring(absl::FunctionRef<void()> call) {
  std::thread thread([&] {
    pthread_cancel(pthread_self());
    call();
    pthread_testcancel();
    ADD_FAILURE() << "The thread was not cancelled";
  });
  thread.join();
}

TEST_P(GroupFaultsTest, ACancelledThreadLeavesNoLockOrCountBehind) {
  if (test::kSanitized) {
    GTEST_SKIP() << "Sanitizers lose track of a cancelled thread's stack";
  }
  const Barrier barrier = MakeBarrier(3).value();
  CancelDuring([&] { barrier.Wait(kBriefly).IgnoreError(); });
  EXPECT_TRUE(Fails(barrier.Wait(kBriefly), Code::kDeadlineExceeded, "1 of 3"));

  const Mutex mutex = MakeMutex().value();
  CancelDuring([&] {
    const MutexLock lock = mutex.Lock().value();
    test::Hang();
  });
  EXPECT_OK(mutex.Lock(absl::ZeroDuration()));

  const Event event = MakeEvent().value();
  const auto wait = [](Rank, const Event& e) { return e.Wait(kPatience); };
  auto group = LaunchGroup(context(), 2, wait, event);
  CancelDuring([&] { group->Join(kBriefly).IgnoreError(); });
  CancelDuring([&] { event.Wait(kBriefly).IgnoreError(); });
  auto destroyed = LaunchGroup(context(), 2, wait, event);
  CancelDuring([&] { const Group<void> last = *std::move(destroyed); });
  EXPECT_OK(event.Set());
  EXPECT_OK(group->Join(kPatience));
}

bool Gave(const absl::Status& status, Code code = Code::kOk) {
  EXPECT_TRUE(status.code() == code || absl::IsResourceExhausted(status))
      << status;
  return status.code() == code;
}

void UseEachKindOfSync() {
  constexpr absl::Duration kNow = absl::ZeroDuration();
  const auto barrier = Exposed([] { return MakeBarrier(2); });
  if (Gave(barrier.status())) {
    Gave(Exposed([&] { return barrier->Wait(kNow); }), Code::kDeadlineExceeded);
    EXPECT_TRUE(Fails(barrier->Wait(kNow), Code::kDeadlineExceeded, "1 of 2"));
  }
  const auto event = Exposed(&MakeEvent);
  if (Gave(event.status())) {
    Gave(Exposed([&] { return event->Wait(kNow); }), Code::kDeadlineExceeded);
  }
  const auto mutex = Exposed(&MakeMutex);
  if (Gave(mutex.status())) {
    const auto lock = Exposed([&] { return mutex->Lock(); });
    EXPECT_OK(lock);
    Gave(Exposed([&] { return mutex->Lock(); }).status(),
         Code::kFailedPrecondition);
  }
  Gave(Exposed([] { return Event().Set(); }), Code::kFailedPrecondition);
}

TEST(SyncMemoryTest, AFailedAllocationFailsOneCallAndLeaksNothing) {
  const int descriptors = test::DescriptorCount();
  for (const int64_t in_a_row : {int64_t{1}, INT64_MAX}) {
    EXPECT_GT(test::FailEachAllocation(&UseEachKindOfSync, in_a_row), 10);
  }
  EXPECT_EQ(test::DescriptorCount(), descriptors);
}

TEST_P(GroupFaultsTest, AFailedAllocationFailsTheGroupAndLeavesNoRank) {
  const Context context = this->context();
  const auto name = [](Rank rank) { return std::string(20 + rank.index, 'x'); };
  const auto scenario = [&] {
    auto group = Exposed([&] { return LaunchGroup(context, 2, name); });
    if (!Gave(group.status())) return;
    const auto names = Exposed([&] { return group->Join(kPatience); });
    if (Gave(names.status())) {
      EXPECT_EQ(*names, (std::vector{name({0}), name({1})}));
    }
  };
  scenario();
  const int descriptors = test::DescriptorCount();
  const size_t children = test::ChildrenOf(getpid()).size();
  EXPECT_GT(test::FailEachAllocation(scenario), 20);
  EXPECT_TRUE(test::Eventually([&] {
    return test::DescriptorCount() == descriptors &&
           test::ChildrenOf(getpid()).size() == children;
  }));
}

}  // namespace
}  // namespace tine
