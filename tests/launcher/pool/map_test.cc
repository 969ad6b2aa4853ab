#include <numeric>
#include <ranges>
#include <stdexcept>
#include <string>
#include <vector>

#include "tine/tests/launcher/pool/tasks.h"

namespace tine {
namespace {

using absl::StatusCode;
using test::Fails;
using test::kPatience;

TINE_TEST_SUITE(MapTest);

static_assert(std::ranges::input_range<MapResults<int>>);

TEST_P(MapTest, KeepsTheOrderOfManyTinyTasks) {
  Pool<> pool = LaunchPool(context(), {.workers = 3}).value();
  int next = 0;
  for (auto& square : pool.Map(&Square, std::views::iota(0, 20'000))) {
    ASSERT_EQ(square.value(), Square(next++));
  }
  EXPECT_EQ(next, 20'000);
}

TEST_P(MapTest, KeepsTheOrderOfResultsOfAllSizes) {
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  const auto text = [](int i) {
    return std::string(i % 500 == 499 ? 100'000 : i % 1100, 'a' + i % 26);
  };
  int next = 0;
  for (auto& result : pool.Map(text, std::views::iota(0, 3000))) {
    ASSERT_EQ(result.value(), text(next++));
  }
  EXPECT_EQ(next, 3000);
}

TEST_P(MapTest, OwnsATemporaryRangeAndItsExtras) {
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  const auto join = [](const std::string& item, std::string_view suffix) {
    return item + std::string(suffix);
  };
  auto results =
      pool.Map(join, std::vector<const char*>{"a", "b"}, std::string(40, '!'));
  std::vector<std::string> joined;
  for (auto& result : results) joined.push_back(result.value());
  EXPECT_EQ(joined, (std::vector{"a" + std::string(40, '!'),
                                 "b" + std::string(40, '!')}));
  EXPECT_TRUE(results.begin() == results.end());
  auto none = pool.Map(&Square, std::vector<int>());
  EXPECT_TRUE(none.begin() == none.end());
}

TEST_P(MapTest, ACrashInABatchFailsOnlyItsOwnItem) {
  const auto risky = [](Board& board, int i) -> absl::StatusOr<int> {
    ++board[i];
    if (i % 1000 == 500) Die();
    if (i % 1000 == 700) return absl::NotFoundError("missing");
    return i;
  };
  const Board runs = Board::Make(4000);
  auto counting =
      LaunchPool(
          context(), {.workers = 2}, [](Board board) { return board; }, runs)
          .value();
  int i = 0;
  for (auto& result : counting.Map(risky, std::views::iota(0, 4000))) {
    if (i % 1000 == 500) {
      EXPECT_TRUE(Fails(result, StatusCode::kAborted, "SIGKILL"));
    } else if (i % 1000 == 700) {
      EXPECT_TRUE(Fails(result, StatusCode::kNotFound));
    } else {
      ASSERT_EQ(result.value(), i);
    }
    ASSERT_EQ(runs[i++], 1);
  }
  EXPECT_EQ(i, 4000);
}

TEST_P(MapTest, TakesFromAnEndlessSourceOnlyAsResultsAreTaken) {
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  int pulled = 0;
  const auto items = std::views::iota(0) | std::views::transform([&](int) {
                       ++pulled;
                       return Tensor::Zeros({1 << 18}).value();
                     });
  const auto echo = [](Tensor item) { return item; };
  auto results = pool.Map({.max_in_flight = 8}, echo, items);
  EXPECT_EQ(pulled, 0);
  auto result = results.begin();
  for (int taken = 1; taken < 10; ++taken) ++result;
  EXPECT_TRUE(test::Eventually([&] {
    return pool.counters().succeeded == static_cast<uint64_t>(pulled);
  }));
  EXPECT_LE(pulled, 18);

  const int64_t before = test::MemoryOf(getpid(), "Pss");
  for (int taken = 10; taken < 300; ++taken) ASSERT_OK(*++result);
  EXPECT_LE(pulled, 308);
  // ASan keeps freed memory.
  if (!test::kAddressSanitizer) {
    EXPECT_LT(test::MemoryOf(getpid(), "Pss") - before, 64 << 20);
  }
}

TEST_P(MapTest, LargeItemsDoNotGetTheBoundOfTinyOnes) {
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  for (auto& square : pool.Map(&Square, std::vector<int>(2000))) {
    ASSERT_OK(square);
  }
  int pulled = 0;
  const auto items = std::views::iota(0) | std::views::transform([&](int) {
                       ++pulled;
                       return std::string(1 << 20, 'x');
                     });
  auto results =
      pool.Map([](const std::string& item) { return item.size(); }, items);
  auto result = results.begin();
  for (int taken = 1; taken < 50; ++taken) ++result;
  EXPECT_LE(pulled, 50 + 8);
}

TEST_P(MapTest, DroppingItCancelsWhatHasNotStartedAndDoesNotWait) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const Board board = Board::Make();
  const auto hold_the_second = [](int i, const Board& shared) {
    if (i > 0) Hold(shared);
  };
  for (auto& done : pool.Map(hold_the_second, std::views::iota(0), board)) {
    EXPECT_OK(done);
    board.Await(0);
    break;
  }
  board[1] = 1;
  EXPECT_OK(pool.Close(kPatience));
  EXPECT_EQ(board[0], 1);
  EXPECT_EQ(pool.counters().cancelled, 2);
}

TEST_P(MapTest, UnorderedGivesResultsAsTheyComeWithTheirIndex) {
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  const Board board = Board::Make();
  const auto hold_the_first = [](int i, const Board& shared) {
    if (i == 0) Hold(shared);
    return i * 10;
  };
  std::vector<size_t> order;
  for (auto& [index, result] :
       pool.MapUnordered(hold_the_first, std::views::iota(0, 30), board)) {
    EXPECT_EQ(result.value(), index * 10);
    order.push_back(index);
    if (order.size() == 29) board[1] = 1;
  }
  ASSERT_EQ(order.size(), 30);
  EXPECT_EQ(order.back(), 0);
}

TEST_P(MapTest, AnEndlessMapEndsWithItsPool) {
  auto pool = LaunchPool(context(), {.workers = 1});
  auto results = pool->Map([](int) {}, std::views::iota(0));
  EXPECT_OK(*results.begin());
  pool = absl::CancelledError();
  absl::Status last;
  for (const absl::Status& result : results) last = result;
  EXPECT_TRUE(Fails(last, StatusCode::kFailedPrecondition, "closed"));
}

TEST_P(MapTest, AnExceptionFromTheSourceLosesNoItem) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const auto items = std::views::iota(0, 4) | std::views::transform([](int i) {
                       if (i == 2) throw std::runtime_error("unreadable");
                       return i;
                     });
  auto results = pool.Map(&Square, items);
  EXPECT_THROW(results.begin(), std::runtime_error);
  std::vector<int> squares;
  for (auto& square : results) squares.push_back(square.value());
  EXPECT_EQ(squares, (std::vector{0, 1, 9}));
}

}  // namespace
}  // namespace tine
