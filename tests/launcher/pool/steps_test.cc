// A worker is frozen at each step from the end of one task to the start of the
// next: as it sends a result, and receives and claims a task. It is then
// killed, or let go on.

#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <ranges>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tine/tests/launcher/pool/tasks.h"
#include "tine/tests/support/stepper.h"

namespace tine {
namespace {

using std::views::iota;
using test::kPatience;
using Results = std::vector<absl::StatusOr<int>>;

constexpr int kItems = 40;
constexpr int kStopsAfter = 20;

int CountAttempt(Board& attempts, int item) {
  if (++attempts[item] == 1 && item == kStopsAfter) raise(SIGSTOP);
  return item;
}

// The mailbox of this process's only worker.
std::span<const std::byte> FindMailbox() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("tine-mailbox") == std::string::npos) continue;
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<const std::byte*>(begin), end - begin};
  }
  ADD_FAILURE() << "No mailbox is mapped";
  return {};
}

void CheckAccounts(const Results& results, const Board& attempts, bool kills) {
  ASSERT_EQ(results.size(), kItems);
  int failed = 0;
  for (int item = 0; item < kItems; ++item) {
    if (results[item].ok()) {
      EXPECT_EQ(*results[item], item);
      EXPECT_EQ(attempts[item], 1) << item;
    } else {
      ++failed;
      EXPECT_TRUE(test::Fails(results[item], absl::StatusCode::kAborted));
      EXPECT_TRUE(item == kStopsAfter || item == kStopsAfter + 1) << item;
      EXPECT_LE(attempts[item], 1) << item;
    }
  }
  EXPECT_LE(failed, kills ? 1 : 0);
}

void TryEachStep(const Context& context,
                 absl::FunctionRef<Results(Pool<Board>&)> run_items) {
  test::ForEachStep([&](bool kills, int steps) {
    const Board attempts = Board::Make(kItems);
    Pool<Board> pool =
        LaunchPool(
            context, {.workers = 1}, [](Board own) { return own; }, attempts)
            .value();
    // This shows the pool that its tasks are quick, so that they share packets.
    EXPECT_OK(pool.MapAll(&Square, iota(0, 200)));
    const pid_t worker = pool.worker_pids().front();
    const test::Stepper stepper(worker, FindMailbox());
    Results results;
    std::thread caller([&] { results = run_items(pool); });

    EXPECT_TRUE(test::Eventually([&] { return test::IsStopped(worker); }));
    const auto next_has_begun = [&] { return attempts[kStopsAfter + 1] > 0; };
    const bool attached = stepper.AttachOrSkip();
    if (attached) {
      for (int step = 0; step < steps && !next_has_begun(); ++step) {
        stepper.NextStep();
      }
      stepper.Detach();
    }
    const bool was_over = !attached || next_has_begun();

    // The frozen worker holds nothing that the pool or another worker needs.
    EXPECT_OK(pool.Resize(2));
    EXPECT_OK(pool.Submit({.worker = 1}, &Square, 7).Get(kPatience));
    kill(worker, kills ? SIGKILL : SIGCONT);
    caller.join();
    CheckAccounts(results, attempts, kills);
    return !was_over;
  });
}

TINE_TEST_SUITE(PoolStepsTest);

TEST_P(PoolStepsTest, BetweenTwoItemsOfAMap) {
  TryEachStep(context(), [](Pool<Board>& pool) {
    Results results;
    for (auto& result : pool.Map(&CountAttempt, iota(0, kItems))) {
      results.push_back(result);
    }
    return results;
  });
}

TEST_P(PoolStepsTest, BetweenOneTaskAndTheNext) {
  TryEachStep(context(), [](Pool<Board>& pool) {
    Results results;
    results.reserve(kItems);
    for (int item = 0; item < kItems; ++item) {
      results.push_back(pool.Submit(&CountAttempt, item).Get(kPatience));
    }
    return results;
  });
}

}  // namespace
}  // namespace tine
