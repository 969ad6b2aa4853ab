// Pool::Batched: gathering items, and what one item's trouble costs the others.

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/tests/launcher/pool/tasks.h"
#include "tine/tine.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Board;
using test::Fails;
using test::kPatience;
using testing::ElementsAre;

TINE_TEST_SUITE(BatchedTest);

// So long that a test would time out if an item waited for it.
constexpr absl::Duration kForEver = absl::Hours(1);

// Items that make Model misbehave. It gives any other item the size of its
// batch.
enum : int8_t {
  kCrash = -1,
  kThrow = -2,
  kHang = -3,
  kFailAll = -4,
  kFailOne = -5,
  kHold = -6,
  kDropResult = -7,
  kCrashOnce = -8
};
// The board's cells.
enum : int8_t { kStarted, kReleased, kCalls, kCrashes };

absl::StatusOr<std::vector<absl::StatusOr<int>>> Model(
    const Board& board, const std::vector<int>& items) {
  ++board[kCalls];
  std::vector<absl::StatusOr<int>> results;
  for (const int item : items) {
    if (item == kCrash || (item == kCrashOnce && ++board[kCrashes] == 1)) {
      raise(SIGKILL);
    }
    if (item == kThrow) throw std::runtime_error("thrown");
    if (item == kFailAll) return absl::NotFoundError("the whole call");
    if (item == kHang || item == kHold) ++board[kStarted];
    if (item == kHang) test::Hang();
    if (item == kHold) board.Await(kReleased);
    if (item == kDropResult) continue;
    results.emplace_back(static_cast<int>(items.size()));
    if (item == kFailOne) results.back() = absl::OutOfRangeError("one item");
  }
  return results;
}

struct Server {
  Server(const Context& context, BatchingOptions options,
         PoolOptions pool_options = {.workers = 1})
      : pool(LaunchPool(
                 context, std::move(pool_options),
                 [](Board shared) { return shared; }, board)
                 .value()),
        model(pool.Batched(&Model, options)) {}

  std::vector<Future<int>> SubmitAll(const std::vector<int>& items,
                                     const TaskOptions& options = {}) const {
    std::vector<Future<int>> futures;
    futures.reserve(items.size());
    for (const int item : items) futures.push_back(model.Submit(options, item));
    return futures;
  }

  Board board = Board::Make();
  Pool<Board> pool;
  BatchedFunction<int, int> model;
};

// A failed item counts as 0.
std::vector<int> Sizes(const std::vector<Future<int>>& futures) {
  std::vector<int> sizes;
  sizes.reserve(futures.size());
  for (const Future<int>& future : futures) {
    sizes.push_back(future.Get(kPatience).value_or(0));
  }
  return sizes;
}

TEST_P(BatchedTest, AFullBatchGoesAtOnceAndCloseSendsTheRest) {
  Server server(context(), {.max_batch = 3, .max_wait = kForEver});
  const auto full = server.SubmitAll({1, 2, 3});
  const auto rest = server.SubmitAll({4, 5});
  EXPECT_THAT(Sizes(full), ElementsAre(3, 3, 3));
  EXPECT_FALSE(rest[0].done());
  EXPECT_EQ(server.pool.counters().queued, 2);
  EXPECT_OK(server.pool.Close(kPatience));
  EXPECT_THAT(Sizes(rest), ElementsAre(2, 2));
  EXPECT_EQ(server.pool.counters().succeeded, 5);
  EXPECT_TRUE(
      Fails(server.model.Submit(6).Get(), Code::kFailedPrecondition, "closed"));
}

TEST_P(BatchedTest, ALoneItemGoesAfterMaxWaitWithNoCallerWaiting) {
  const Server server(context(), {.max_wait = absl::Milliseconds(20)});
  ASSERT_OK(server.pool.WaitUntilReady(kPatience));
  const Future<int> future = server.model.Submit(1);
  server.board.Await(kCalls);
  EXPECT_EQ(future.Get(kPatience).value(), 1);
}

TEST_P(BatchedTest, BatchesGrowWhileTheWorkerIsBusy) {
  const Server server(context(),
                      {.max_batch = 4, .max_wait = absl::ZeroDuration()});
  const Future<int> first = server.model.Submit(kHold);
  server.board.Await(kStarted);
  const auto later = server.SubmitAll({1, 2, 3, 4, 5, 6});
  server.board[kReleased] = 1;
  EXPECT_EQ(first.Get(kPatience).value(), 1);
  EXPECT_THAT(Sizes(later), ElementsAre(4, 4, 4, 4, 2, 2));
}

TEST_P(BatchedTest, HalvesRunAgainUntilTheItemAtFaultFailsAlone) {
  const Server server(context(), {.max_batch = 8, .max_wait = kForEver});
  for (const auto& [bad, code, text] :
       {std::tuple(kCrash, Code::kAborted, "SIGKILL while running task 6"),
        std::tuple(kThrow, Code::kUnknown, "thrown"),
        std::tuple(kFailAll, Code::kNotFound, "the whole call"),
        std::tuple(kDropResult, Code::kInvalidArgument, "0 results for 1")}) {
    const auto futures = server.SubmitAll({0, 0, 0, 0, 0, bad, 0, 0});
    EXPECT_THAT(Sizes(futures), ElementsAre(4, 4, 4, 4, 1, 0, 2, 2));
    EXPECT_TRUE(Fails(futures[5].Get(), code, text));
  }
  EXPECT_EQ(server.pool.counters().failed, 4);
}

TEST_P(BatchedTest, AnItemsOwnErrorRunsNothingAgain) {
  const Server server(context(), {.max_batch = 3, .max_wait = kForEver});
  const auto futures = server.SubmitAll({0, kFailOne, 0});
  EXPECT_THAT(Sizes(futures), ElementsAre(3, 0, 3));
  EXPECT_TRUE(Fails(futures[1].Get(), Code::kOutOfRange, "one item"));
  EXPECT_EQ(server.board[kCalls], 1);
}

TEST_P(BatchedTest, OnlyTheItemThatHangsTimesOut) {
  const Server server(context(), {.max_batch = 2, .max_wait = kForEver});
  const Future<int> good = server.model.Submit(0);
  const Future<int> bad = server.model.Submit(
      {.timeout = absl::Milliseconds(100), .name = "slow"}, kHang);
  EXPECT_EQ(good.Get(kPatience).value(), 1);
  EXPECT_TRUE(Fails(bad.Get(kPatience), Code::kDeadlineExceeded,
                    "(slow) ran past its 100ms"));
  EXPECT_EQ(server.pool.counters().timed_out, 1);
}

TEST_P(BatchedTest, AnItemThatIsAloneUsesItsRetries) {
  const Server server(context(), {.max_batch = 1});
  EXPECT_EQ(
      server.model.Submit({.retries = 1}, kCrashOnce).Get(kPatience).value(),
      1);
  EXPECT_TRUE(Fails(server.model.Submit({.retries = 2}, kCrash).Get(kPatience),
                    Code::kAborted));
  EXPECT_EQ(server.board[kCalls], 5);
}

TEST_P(BatchedTest, CancellingOneItemSparesTheOthers) {
  const Server server(context(), {.max_batch = 3, .max_wait = kForEver});
  EXPECT_TRUE(server.model.Submit(kCrash).Cancel());
  auto futures = server.SubmitAll({kHold, 0, 0});
  server.board.Await(kStarted);
  EXPECT_TRUE(futures[1].Cancel());
  EXPECT_TRUE(Fails(futures[1].Get(kPatience), Code::kCancelled));
  server.board[kReleased] = 1;
  EXPECT_THAT(Sizes(futures), ElementsAre(3, 0, 3));
  EXPECT_EQ(server.pool.counters().workers_started, 1);
}

TEST_P(BatchedTest, CancellingEveryItemOfACallEndsIt) {
  const Server server(context(), {.max_batch = 2, .max_wait = kForEver});
  auto stuck = server.SubmitAll({kHang, 0});
  server.board.Await(kStarted);
  for (Future<int>& future : stuck) EXPECT_TRUE(future.Cancel());
  EXPECT_THAT(Sizes(server.SubmitAll({0, 0})), ElementsAre(2, 2));
}

TEST_P(BatchedTest, ACancelledItemLeavesTheHalfThatWasQueued) {
  const Server server(context(), {.max_batch = 4, .max_wait = kForEver});
  // The crash leaves the last two queued as a half, behind the one that holds.
  const auto first_half = server.SubmitAll({kCrashOnce, kHold});
  Future<int> cancelled = server.model.Submit({.name = "cancelled"}, 0);
  const Future<int> bad = server.model.Submit({.name = "kept"}, kCrash);
  server.board.Await(kStarted);
  EXPECT_EQ(server.pool.counters().queued, 2);
  EXPECT_EQ(server.pool.counters().running, 2);
  EXPECT_TRUE(cancelled.Cancel());
  server.board[kReleased] = 1;
  EXPECT_TRUE(Fails(bad.Get(kPatience), Code::kAborted, "(kept)"));
}

TEST_P(BatchedTest, ABoundedQueueRefusesOrBlocks) {
  const Server server(context(),
                      {.max_batch = 8, .max_wait = kForEver, .max_queued = 2});
  const auto running = server.SubmitAll({kHold, 0});
  server.board.Await(kStarted);
  const auto queued = server.SubmitAll({0, 0});
  EXPECT_TRUE(Fails(server.model.TrySubmit(0), Code::kUnavailable,
                    "`max_queued` at 2"));
  std::jthread blocked(
      [&] { EXPECT_THAT(Sizes(server.SubmitAll({0, 0})), ElementsAre(2, 2)); });
  server.board[kReleased] = 1;
  EXPECT_THAT(Sizes(queued), ElementsAre(2, 2));
}

TEST_P(BatchedTest, StoppingOrFailingEndsEveryItem) {
  Server server(context(), {.max_batch = 2, .max_wait = kForEver});
  const auto futures = server.SubmitAll({kHang, 0, 0});
  server.board.Await(kStarted);
  EXPECT_OK(server.pool.Stop(absl::ZeroDuration()));
  for (const Future<int>& future : futures) {
    EXPECT_TRUE(Fails(future.Get(kPatience), Code::kCancelled));
  }

  auto broken =
      LaunchPool(context(), {.workers = 1}, []() -> absl::StatusOr<Board> {
        return absl::NotFoundError("no model");
      }).value();
  EXPECT_TRUE(Fails(
      broken.Batched(&Model, {.max_wait = kForEver}).Submit(0).Get(kPatience),
      Code::kNotFound, "no model"));
}

TEST_P(BatchedTest, WrongOptionsAreEveryItemsError) {
  Server server(context(), {.max_batch = 0});
  EXPECT_TRUE(Fails(server.model.Submit(0).Get(kPatience),
                    Code::kInvalidArgument, "max_batch"));
  EXPECT_TRUE(
      Fails(server.pool.Batched(&Model, {.max_wait = absl::InfiniteDuration()})
                .TrySubmit(0),
            Code::kInvalidArgument, "max_wait"));
  EXPECT_TRUE(Fails(server.pool.Batched(&Model).TrySubmit({.worker = 0}, 0),
                    Code::kInvalidArgument, "worker"));
}

// Cannot be decoded if it is odd.
struct Even {
  int value = 0;
  int TineGetState() const { return value; }
  static absl::StatusOr<Even> TineFromState(int value) {
    if (value % 2 != 0) return absl::InvalidArgumentError("odd");
    return Even{value};
  }
};

TEST_P(BatchedTest, AnItemThatCannotBeDecodedFailsAlone) {
  auto pool = LaunchPool(context(), {.workers = 1}).value();
  const auto check = pool.Batched(
      [](const std::vector<Even>& items) {
        return std::vector<absl::Status>(items.size());
      },
      {.max_batch = 2, .max_wait = kForEver});
  const Future<void> odd = check.Submit(Even{1});
  EXPECT_OK(check.Submit(Even{2}).Get(kPatience));
  EXPECT_TRUE(Fails(odd.Get(kPatience), Code::kInvalidArgument, "odd"));
}

// Adds one to each tensor in place, and then dies if any is negative.
std::vector<float> AddOneInPlace(std::vector<Tensor> items) {
  std::vector<float> results;
  results.reserve(items.size());
  for (Tensor& item : items) {
    results.push_back(++item.values<float>().value().back());
  }
  if (std::ranges::min(results) < 0) raise(SIGKILL);
  return results;
}

TEST_P(BatchedTest, AHalfSeesItsTensorsAsTheyWereSubmitted) {
  auto pool = LaunchPool(context(), {.workers = 1}).value();
  const auto add =
      pool.Batched(&AddOneInPlace, {.max_batch = 3, .max_wait = kForEver});
  const auto submit = [&](float value, bool recycled) {
    Tensor tensor = Tensor::Zeros({100'000}, {.recycled = recycled}).value();
    tensor.values<float>().value().back() = value;
    return add.Submit(std::move(tensor));
  };
  const Future<float> copied = submit(10, false);
  const Future<float> handed_over = submit(20, true);
  EXPECT_TRUE(Fails(submit(-5, false).Get(kPatience), Code::kAborted));
  EXPECT_EQ(copied.Get(kPatience).value(), 11);
  EXPECT_EQ(handed_over.Get(kPatience).value(), 21);
}

TEST_P(BatchedTest, ALongQueueOfRecycledTensorsHoldsFewDescriptors) {
  auto pool = LaunchPool(context(), {.workers = 1}).value();
  const auto add =
      pool.Batched(&AddOneInPlace, {.max_batch = 1000, .max_wait = kForEver});
  const int before = test::DescriptorCount();
  for (int i = 0; i < 400; ++i) {
    ASSERT_OK(
        add.TrySubmit(Tensor::Zeros({20'000}, {.recycled = true}).value()));
  }
  EXPECT_LT(test::DescriptorCount() - before, 200);
}

TEST_P(BatchedTest, ThreadsShareTwoFunctionsAndPlainTasks) {
  auto pool = LaunchPool(context(), {.workers = 2}).value();
  const auto echo =
      pool.Batched([](std::vector<std::string> items) { return items; });
  const auto negate = pool.Batched(
      [](std::vector<bool> items) {
        items.flip();
        return items;
      },
      {.max_batch = 3});
  std::vector<std::jthread> threads;
  threads.reserve(16);
  for (int thread = 0; thread < 16; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = thread * 50; i < (thread + 1) * 50; ++i) {
        EXPECT_EQ(echo.Submit(std::to_string(i)).Get(kPatience).value(),
                  std::to_string(i));
        EXPECT_EQ(negate.Submit(i % 2 == 0).Get(kPatience).value(), i % 2 != 0);
        EXPECT_EQ(pool.Submit(&Square, i).Get(kPatience).value(), i * i);
      }
    });
  }
}

TEST_P(BatchedTest, AMapsLastBatchDoesNotWait) {
  const Server server(context(), {.max_batch = 4, .max_wait = kForEver});
  std::vector<int> sizes;
  for (const absl::StatusOr<int>& size :
       server.model.Map(std::vector<int>(6))) {
    sizes.push_back(size.value());
  }
  EXPECT_THAT(sizes, ElementsAre(4, 4, 4, 4, 2, 2));
  // Nor does one that the map's bound keeps from growing.
  EXPECT_EQ(server.model.Map({.max_in_flight = 3}, std::vector<int>(3))
                .begin()
                ->value(),
            3);
}

TEST_P(BatchedTest, WaitAnyGivesTheFirstFutureThatIsDone) {
  Server server(context(), {.max_batch = 1}, {.workers = 2});
  const auto futures = server.SubmitAll({kHold, 0});
  EXPECT_EQ(WaitAny(futures, kPatience).value(), 1);
  EXPECT_TRUE(Fails(WaitAny({&futures.front()}, absl::ZeroDuration()),
                    Code::kDeadlineExceeded));
  const Future<void> other = server.pool.Submit([] {});
  EXPECT_EQ(WaitAny({&futures.front(), &other}, kPatience).value(), 1);
  EXPECT_TRUE(
      Fails(WaitAny(std::vector<Future<int>>()), Code::kInvalidArgument));
  server.board[kReleased] = 1;
}

}  // namespace
}  // namespace tine
