// A map's tiny items travel as runs, and each still fails, waits and counts
// alone. Shared tensors that a worker has just had travel by name.

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/tests/launcher/pool/tasks.h"

namespace tine {
namespace {

using absl::StatusCode;
using std::views::iota;
using test::Eventually;
using test::Fails;
using test::kPatience;

constexpr int kItems = 3000;

// The state of each worker is `board`, so that items stay tiny. A first map
// shows the pool that its tasks are quick.
Pool<Board> WarmPool(const Context& context, const PoolOptions& options,
                     const Board& board) {
  Pool<Board> pool = LaunchPool(
                         context, options, [](Board own) { return own; }, board)
                         .value();
  EXPECT_OK(pool.WaitUntilReady(kPatience));
  EXPECT_OK(pool.MapAll(&Square, iota(0, kItems)));
  return pool;
}

TINE_TEST_SUITE(RunsTest);

TEST_P(RunsTest, EachItemHasItsOwnRetriesAndItsOwnNumber) {
  const Board attempts = Board::Make(kItems);
  Pool<Board> pool = WarmPool(context(), {.workers = 2}, attempts);
  // Two neighbours die once each, and a third always.
  const auto risky = [](Board& board, int i) {
    const int attempt = ++board[i];
    if (i == 1002 || ((i == 1000 || i == 1001) && attempt == 1)) Die();
    return i;
  };
  int i = 0;
  for (auto& result : pool.Map({.task = {.retries = 1, .name = "x"}}, risky,
                               iota(0, kItems))) {
    if (i == 1002) {
      EXPECT_TRUE(Fails(result, StatusCode::kAborted,
                        absl::StrCat("task ", kItems + 1 + i, " (x)")));
    } else {
      ASSERT_EQ(result.value(), i);
    }
    ASSERT_EQ(attempts[i], i >= 1000 && i <= 1002 ? 2 : 1);
    ++i;
  }
  const PoolCounters counters = pool.counters();
  EXPECT_EQ(counters.succeeded, 2 * kItems - 1);
  EXPECT_EQ(counters.failed, 1);
  EXPECT_EQ(counters.retried, 3);
  EXPECT_EQ(counters.queued + counters.running, 0);
}

TEST_P(RunsTest, ASlowItemHoldsUpNeitherThoseBeforeItNorThoseAfter) {
  const Board board = Board::Make();
  Pool<Board> pool = WarmPool(context(), {.workers = 2}, board);
  const auto hold_one = [](Board& own, int i) {
    if (i == 1000) Hold(own);
    return i;
  };
  int count = 0;
  for (auto& [index, result] : pool.MapUnordered(hold_one, iota(0, kItems))) {
    ASSERT_EQ(result.value(), index);
    ASSERT_EQ(index == 1000, ++count == kItems);
    if (count == kItems - 1) board[1] = 1;
  }
  board[1] = 0;
  for (auto& result : pool.Map(hold_one, iota(0, kItems))) {
    if (result.value() == 999) board[1] = 1;
  }
  EXPECT_EQ(board[0], 2);
}

TEST_P(RunsTest, DroppingAMapCancelsTheRestOfARun) {
  const Board board = Board::Make();
  Pool<Board> pool = WarmPool(context(), {.workers = 1}, board);
  const auto hold_from_one = [](Board& own, int i) {
    if (i >= 1000) Hold(own);
    return i;
  };
  for (auto& result : pool.Map(hold_from_one, iota(0))) {
    if (result.value() < 999) continue;
    if (board[0] > 0) break;
    // The map may not have sent the next item yet.
    if (pool.counters().queued + pool.counters().running > 0) board.Await(0);
    break;
  }
  board[1] = 1;
  EXPECT_OK(pool.Close(kPatience));
  EXPECT_LE(board[0], 1);
  EXPECT_EQ(pool.counters().succeeded, kItems + 1000 + board[0]);
}

TEST_P(RunsTest, AWorkersLimitOnTasksCutsARun) {
  Pool<Board> pool = WarmPool(
      context(), {.workers = 1, .max_tasks_per_worker = 500}, Board::Make());
  const std::vector<pid_t> pids =
      pool.MapAll([](int) { return Pid(); }, iota(0, kItems)).value();
  for (int i = 1; i < kItems; ++i) {
    ASSERT_EQ(pids[i] != pids[i - 1], i % 500 == 0) << i;
  }
}

TEST_P(RunsTest, ItemsOfEverySizeKeepTheirPlaces) {
  Pool<Board> pool = WarmPool(context(), {.workers = 2}, Board::Make());
  const auto text = [](int i) {
    return std::string(i % 97 == 0 ? 5000 : i % 13 * i % 1100, 'a' + i % 26);
  };
  int i = 0;
  for (auto& result : pool.Map([](std::string item) { return item; },
                               iota(0, kItems) | std::views::transform(text))) {
    ASSERT_EQ(result.value(), text(i++));
  }
  EXPECT_EQ(i, kItems);
}

TINE_TEST_SUITE(KeptStoragesTest);

Tensor Shared(int32_t first) {
  Tensor tensor =
      Tensor::Zeros({1 << 18}, {.dtype = DType::kInt32, .shared = true})
          .value();
  tensor.values<int32_t>().value()[0] = first;
  return tensor;
}

std::vector<int32_t> Firsts(const std::vector<Tensor>& tensors) {
  std::vector<int32_t> firsts;
  firsts.reserve(tensors.size());
  for (const Tensor& each : tensors) {
    firsts.push_back(each.values<const int32_t>().value()[0]);
  }
  return firsts;
}

bool MapsSharedMemory(pid_t pid) {
  return test::ReadFile(absl::StrCat("/proc/", pid, "/maps"))
             .find("tine-shared") != std::string::npos;
}

TEST_P(KeptStoragesTest, EachTaskGetsTheTensorsThatItWasSent) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  std::vector<Tensor> tensors(20);
  int32_t next = 0;
  for (Tensor& each : tensors) each = Shared(next++);
  for (int round = 0; round < 60; ++round) {
    std::ranges::rotate(tensors, tensors.begin() + round % 7);
    // The old one's address is soon used again.
    tensors[round % 20] = Tensor();
    tensors[round % 20] = Shared(next++);
    const std::vector<Tensor> sent(tensors.begin(),
                                   tensors.end() - round % 5 * 4);
    ASSERT_EQ(pool.Submit(&Firsts, sent).Get(kPatience).value(), Firsts(sent));
    if (round % 10 == 0) pool.Submit(&Square, 1);
    if (round % 25 == 0) pool.Submit(&Die);
  }
}

TEST_P(KeptStoragesTest, AWorkerKeepsNoMemoryAliveForLong) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const pid_t worker = pool.Submit(&Pid).Get(kPatience).value();
  ASSERT_OK(pool.Submit(&Firsts, {Shared(1)}).Get(kPatience));
  EXPECT_FALSE(MapsSharedMemory(worker)) << "It came only once";
  const auto send = [&] {
    const std::vector<Tensor> tensors = {Shared(1)};
    for (int i = 0; i < 2; ++i) {
      ASSERT_OK(pool.Submit(&Firsts, tensors).Get(kPatience));
    }
  };
  ASSERT_TRUE(Eventually([&] {
    send();
    return MapsSharedMemory(worker);
  }));
  ReleaseIdleMemory();
  EXPECT_FALSE(MapsSharedMemory(worker));
  send();
  EXPECT_FALSE(pool.Submit(&MapsSharedMemory, worker).Get(kPatience).value());
  send();
  EXPECT_TRUE(Eventually([&] { return !MapsSharedMemory(worker); }));
}

TEST_P(KeptStoragesTest, ReleasingDoesNotWaitForAStoppedWorkerForEver) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const std::vector<Tensor> tensors = {Shared(7)};
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(pool.Submit(&Firsts, tensors).Get(kPatience));
  }
  test::Stop(pool.worker_pids()[0]);
  ReleaseIdleMemory();
  kill(pool.worker_pids()[0], SIGCONT);
  EXPECT_EQ(pool.Submit(&Firsts, tensors).Get(kPatience).value()[0], 7);
}

}  // namespace
}  // namespace tine
