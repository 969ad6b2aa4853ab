// Groups count together under a mutex and a barrier, while their ranks are
// killed, stopped and short of memory at random.

#include "tine/tests/support/chaos.h"

#include <unistd.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/group/barrier.h"
#include "tine/launcher/group/group.h"
#include "tine/launcher/group/mutex.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Board;
using test::Exposed;
using test::kPatience;

constexpr int kRanks = 3;
constexpr int kRounds = 10;

std::string NameOf(int rank) { return std::string(100 + rank, 'x'); }

absl::Status Add(const Mutex& mutex, const Board& total) {
  const auto lock = Exposed([&] { return mutex.Lock(kPatience); });
  if (!lock.ok()) return lock.status();
  const int32_t seen = total[0];
  usleep(50);
  total[0] = seen + 1;
  return absl::OkStatus();
}

// Waits that often time out, and are taken up again.
absl::Status Meet(const Barrier& barrier) {
  const absl::Time give_up = absl::Now() + kPatience;
  absl::Status met;
  do {
    met = Exposed([&] { return barrier.Wait(absl::Milliseconds(1)); });
  } while ((absl::IsDeadlineExceeded(met) || absl::IsResourceExhausted(met)) &&
           absl::Now() < give_up);
  return met;
}

absl::StatusOr<std::string> Count(Rank rank, const Barrier& barrier,
                                  const Mutex& mutex, const Board& total,
                                  const test::ChildFaults& faults) {
  const test::Shelter shelter;
  for (int round = 1; round <= kRounds; ++round) {
    faults.Apply();
    absl::Status status = Add(mutex, total);
    if (status.ok()) status = Meet(barrier);
    if (status.ok() && total[0] != round * rank.size) {
      status = absl::InternalError("The total is wrong");
    }
    if (status.ok()) status = Meet(barrier);
    if (!status.ok()) return status;
  }
  return NameOf(rank.index);
}

absl::Status RunGroup(const Context& context, const test::ChildFaults& faults) {
  const Board total = Board::Make(1);
  const auto barrier = Exposed([] { return MakeBarrier(kRanks); });
  if (!barrier.ok()) return barrier.status();
  const auto mutex = Exposed(&MakeMutex);
  if (!mutex.ok()) return mutex.status();
  return Exposed([&] {
    auto group = LaunchGroup(context, {.size = kRanks, .grace = kPatience},
                             &Count, *barrier, *mutex, total, faults);
    if (!group.ok()) return group.status();
    const auto names = group->Join(kPatience);
    const test::Shelter shelter;
    if (names.ok()) {
      EXPECT_EQ(*names, (std::vector{NameOf(0), NameOf(1), NameOf(2)}));
      EXPECT_EQ(total[0], kRanks * kRounds);
    }
    return names.status();
  });
}

TINE_TEST_SUITE(GroupChaosTest);

TEST_P(GroupChaosTest, AGroupCountsRightOrSaysWhatItLost) {
  const test::ChaosOptions options{.signals_per_kill = 10,
                                   .allocations_per_parent_failure = 1500,
                                   .allocations_per_child_failure = 30};
  test::RunWithChaos(options, [&](test::Chaos& chaos) {
    while (!chaos.done() && !HasFailure()) {
      const absl::Status status = RunGroup(context(), chaos.child_faults());
      EXPECT_TRUE(status.ok() || test::IsInjected(status)) << status;
    }
    EXPECT_OK(RunGroup(context(), {}));
  });
}

}  // namespace
}  // namespace tine
