// Pools in use while their workers and servers are killed and stopped, and
// allocations fail, at random; and one pool under many threads at once.

#include <atomic>
#include <cstdint>
#include <random>
#include <ranges>
#include <thread>
#include <vector>

#include "tine/tests/launcher/pool/tasks.h"
#include "tine/tests/support/chaos.h"

namespace tine {
namespace {

using test::ChildFaults;
using test::Exposed;
using test::kPatience;

TINE_TEST_SUITE(PoolSoakTest);

// Some results are tiny, and some need a recycled buffer.
size_t SizeFor(int number) { return number % 16 == 0 ? 20'000 : 1; }

std::vector<int> Repeat(const ChildFaults& faults, int number) {
  faults.Apply();
  // Long enough for signals to land inside tasks as well as between them.
  if (number % 10 == 0) usleep(300);
  return std::vector(SizeFor(number), number);
}

std::vector<std::vector<int>> RepeatEach(const ChildFaults& faults,
                                         const std::vector<int>& numbers) {
  std::vector<std::vector<int>> results;
  results.reserve(numbers.size());
  for (const int number : numbers) results.push_back(Repeat(faults, number));
  return results;
}

void Check(const absl::StatusOr<std::vector<int>>& result, int number) {
  if (result.ok()) {
    EXPECT_EQ(*result, std::vector(SizeFor(number), number));
  } else {
    EXPECT_TRUE(test::IsInjected(result.status())) << result.status();
  }
}

constexpr int kRound = 40;

void SubmitRound(Pool<ChildFaults>& pool) {
  auto batched = Exposed([&] { return pool.Batched(&RepeatEach); });
  std::vector<Future<std::vector<int>>> futures;
  futures.reserve(kRound);
  for (int number = 0; number < kRound; ++number) {
    futures.push_back(Exposed([&] {
      return number % 3 == 0 ? batched.Submit(number)
                             : pool.Submit(&Repeat, number);
    }));
  }
  for (int number = 0; number < kRound; ++number) {
    Check(Exposed([&] { return futures[number].Get(kPatience); }), number);
  }
}

void MapRound(Pool<ChildFaults>& pool) {
  auto results =
      Exposed([&] { return pool.Map(&Repeat, std::views::iota(0, kRound)); });
  int number = 0;
  bool failed = false;
  for (auto result = Exposed([&] { return results.begin(); });
       result != results.end(); Exposed([&] { ++result; }), ++number) {
    failed = !result->ok();
    Check(*result, number);
  }
  EXPECT_TRUE(number == kRound || failed) << "It ended after " << number;
}

void RunPools(const Context& context, test::Chaos& chaos) {
  std::mt19937 random(11);
  const auto keep = [](ChildFaults faults) { return faults; };
  while (!chaos.done() && !testing::Test::HasFailure()) {
    const PoolOptions options{
        .workers = 3,
        .max_tasks_per_worker = random() % 4 == 0 ? 50 : 0,
        .retries = static_cast<int>(random() % 2)};
    auto pool = Exposed([&] {
      return LaunchPool(context, options, keep, chaos.child_faults());
    });
    EXPECT_TRUE(pool.ok() || test::IsInjected(pool.status())) << pool.status();
    if (!pool.ok()) continue;
    for (int round = 0; round < 10 && !chaos.done(); ++round) {
      SubmitRound(*pool);
      MapRound(*pool);
    }
    if (random() % 2 == 0) {
      const absl::Status end = Exposed([&] { return pool->Close(kPatience); });
      EXPECT_TRUE(end.ok() || test::IsInjected(end)) << end;
    }
    Exposed([&] { const auto last = std::move(pool); });
  }
  Pool unharmed = LaunchPool(context, {.workers = 1}).value();
  EXPECT_EQ(unharmed.Submit(&Square, 7).Get(kPatience).value(), 49);
}

TEST_P(PoolSoakTest, EachResultIsRightOrAnInjectedError) {
  test::RunWithChaos({.allocations_per_child_failure = 1000},
                     [&](test::Chaos& chaos) { RunPools(context(), chaos); });
}

int SlowSquare(int x) {
  usleep(x % 8 * 100);
  return x * x;
}

// Returns how many tasks it submitted.
int MeddleWith(Pool<>& pool, uint32_t seed) {
  std::mt19937 random(seed);
  int submitted = 0;
  for (int x = 0; x < 150; ++x) {
    if (random() % 25 == 0) {
      EXPECT_OK(pool.Resize(static_cast<int>(1 + random() % 5)));
    }
    // A worker kills itself, since a pid in another's hands can grow stale.
    if (random() % 50 == 0) {
      EXPECT_EQ(KindOf(pool.Submit(&Die).Get(kPatience)),
                Failure::Kind::kCrashed);
      ++submitted;
    }
    Future<int> future = pool.Submit(&SlowSquare, x);
    ++submitted;
    if (random() % 2 == 0) future.Get(absl::Microseconds(300)).IgnoreError();
    const bool cancelled = random() % 5 == 0 && future.Cancel();
    const absl::StatusOr<int> result = future.Get(kPatience);
    if (cancelled) {
      EXPECT_TRUE(test::Fails(result, absl::StatusCode::kCancelled));
    } else {
      EXPECT_EQ(result.value_or(-1), x * x) << result.status();
    }
  }
  return submitted;
}

TEST_P(PoolSoakTest, SixteenThreadsSubmitCancelResizeAndKillAtOnce) {
  Pool pool = LaunchPool(context(), {.workers = 3, .max_queued = 8}).value();
  std::atomic<int> submitted = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(16);
    for (uint32_t seed = 0; seed < 16; ++seed) {
      threads.emplace_back([&, seed] { submitted += MeddleWith(pool, seed); });
    }
  }
  EXPECT_OK(pool.Close(kPatience));
  const PoolCounters totals = pool.counters();
  EXPECT_EQ(totals.succeeded + totals.failed + totals.cancelled, submitted);
  EXPECT_GT(totals.cancelled, 0);
  EXPECT_GT(totals.workers_crashed, 0);
}

}  // namespace
}  // namespace tine
