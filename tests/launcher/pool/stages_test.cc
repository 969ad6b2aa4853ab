// One map's results as another's input.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <random>
#include <ranges>
#include <sstream>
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

TINE_TEST_SUITE(StagesTest);

Pool<Board> PoolWith(const Context& context, int workers, const Board& board) {
  return LaunchPool(
             context, {.workers = workers}, [](Board shared) { return shared; },
             board)
      .value();
}

absl::StatusOr<int> FailAt2AndDieAt4(int x) {
  if (x == 2) return absl::NotFoundError("two");
  if (x == 4) raise(SIGKILL);
  return x;
}

std::vector<int> Negate(std::vector<int> items) {
  for (int& item : items) item = -item;
  return items;
}

TEST_P(StagesTest, AnErrorPassesThroughThreeStagesInItsPlace) {
  auto first = LaunchPool(context(), {.workers = 2}).value();
  auto second = LaunchPool(context(), {.workers = 2}).value();
  std::vector<absl::StatusOr<int>> results;
  for (absl::StatusOr<int>& y : first.Batched(&Negate).Map(second.Map(
           &Square, first.Map(&FailAt2AndDieAt4, std::views::iota(0, 3000))))) {
    results.push_back(std::move(y));
  }
  ASSERT_EQ(results.size(), 3000);
  EXPECT_TRUE(Fails(results[2], Code::kNotFound, "two"));
  EXPECT_EQ(KindOf(results[4].status()), Failure::Kind::kCrashed);
  for (int x = 0; x < 3000; ++x) {
    if (x == 2 || x == 4) continue;
    EXPECT_EQ(results[x].value(), -x * x);
  }
  EXPECT_EQ(second.counters().succeeded, 2998);
}

TEST_P(StagesTest, AFunctionThatTakesAStatusOrGetsTheError) {
  auto pool = LaunchPool(context(), {.workers = 2}).value();
  const auto or_minus_one = [](const absl::StatusOr<int>& x) {
    return x.value_or(-1);
  };
  EXPECT_THAT(pool.MapAll(or_minus_one,
                          pool.Map(&FailAt2AndDieAt4, std::vector{1, 2, 3}))
                  .value(),
              ElementsAre(1, -1, 3));
}

TEST_P(StagesTest, MapAllGivesEverythingOrTheFirstError) {
  auto pool = LaunchPool(context(), {.workers = 2}).value();
  const std::vector<absl::StatusOr<int>> kept = {1, 2,
                                                 absl::DataLossError("third")};
  EXPECT_THAT(pool.MapAll(&Square, std::vector{1, 2, 3}).value(),
              ElementsAre(1, 4, 9));
  EXPECT_TRUE(Fails(pool.MapAll(&Square, kept), Code::kDataLoss, "third"));
  EXPECT_TRUE(Fails(
      pool.MapAll({.max_in_flight = 2}, &FailAt2AndDieAt4, std::views::iota(0)),
      Code::kNotFound));
  EXPECT_OK(
      pool.MapAll([](int, const std::string&) {}, std::vector{1, 2}, "extra"));
}

TEST_P(StagesTest, AChannelsMessagesAreARangeThatEnds) {
  auto pool = LaunchPool(context(), {.workers = 2}).value();
  Channel<int> channel = MakeChannel<int>().value();
  for (const int x : {1, 2, 3}) ASSERT_OK(channel.sender.Send(x));
  channel.sender.Close();
  EXPECT_THAT(pool.MapAll(&Square, channel.receiver.Messages()).value(),
              ElementsAre(1, 4, 9));
  int errors = 0;
  for (const absl::StatusOr<int>& message : Receiver<int>().Messages()) {
    EXPECT_TRUE(Fails(message, Code::kFailedPrecondition, "closed"));
    ASSERT_EQ(++errors, 1);
  }
  EXPECT_EQ(errors, 1);
}

int Count(const Board& board, int x) {
  ++board[0];
  return x;
}

TEST_P(StagesTest, AMessageIsSubmittedBeforeTheNextIsAwaited) {
  const Board board = Board::Make();
  Pool<Board> pool = PoolWith(context(), 1, board);
  Channel<int> channel = MakeChannel<int>().value();
  ASSERT_OK(channel.sender.Send(7));
  const std::jthread producer([&] {
    board.Await(0);
    channel.sender.Close();
  });
  EXPECT_THAT(pool.MapAll(&Count, channel.receiver.Messages()).value(),
              ElementsAre(7));
}

TEST_P(StagesTest, TheFirstStageWorksWhileTheCallerWaitsButWithinItsBound) {
  const Board board = Board::Make();
  Pool<Board> first = PoolWith(context(), 1, board);
  Pool<Board> second = PoolWith(context(), 1, board);
  // The second stage's first result needs both windows to have filled.
  const auto wait_for_ten = [](const Board& shared, int x) {
    shared.Await(0, 10);
    return x;
  };
  auto results =
      second.Map({.max_in_flight = 6}, wait_for_ten,
                 first.Map({.max_in_flight = 4}, &Count, std::views::iota(0)));
  EXPECT_EQ(results.begin()->value(), 0);
  EXPECT_OK(first.Close(kPatience));
  EXPECT_EQ(board[0], 10);
}

TEST_P(StagesTest, AResultIsNotHeldUpByALaterItemOfTheFirstStage) {
  const Board board = Board::Make();
  Pool<Board> pool = PoolWith(context(), 2, board);
  const auto hold_second = [](const Board& shared, int x) {
    if (x == 1) shared.Await(1);
    shared[2] = x;
    return x + 5;
  };
  auto results = pool.Map(&Square, pool.Map(hold_second, std::vector{0, 1}));
  auto result = results.begin();
  EXPECT_EQ(result->value(), 25);
  EXPECT_EQ(board[2], 0);
  board[1] = 1;
  EXPECT_EQ((++result)->value(), 36);
}

constexpr int64_t kFloats = 150 << 10;  // 600 KiB.

// The inode of the file that is mapped at `address`, or 0 for none.
uint64_t InodeAt(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    uintptr_t begin = 0;
    uintptr_t end = 0;
    uint64_t inode = 0;
    char dash = 0;
    std::string other;
    fields >> std::hex >> begin >> dash >> end >> other >> other >> other >>
        std::dec >> inode;
    const auto wanted = reinterpret_cast<uintptr_t>(address);
    if (wanted >= begin && wanted < end) return inode;
  }
  return 0;
}

Tensor WithItsInode(int /*index*/) {
  Tensor tensor =
      Tensor::Zeros({kFloats / 2}, {.dtype = DType::kUInt64, .recycled = true})
          .value();
  tensor.values<uint64_t>().value()[0] = InodeAt(tensor.raw_data());
  return tensor;
}

bool IsWhereItWasMade(const Tensor& tensor) {
  const uint64_t inode = tensor.values<const uint64_t>().value()[0];
  return inode != 0 && inode == InodeAt(tensor.raw_data());
}

TEST_P(StagesTest, ARecycledTensorReachesTheNextStageWithNoCopy) {
  auto decoders = LaunchPool(context(), {.workers = 2}).value();
  auto model = LaunchPool(context(), {.workers = 1}).value();
  const auto decoded = [&] {
    return decoders.Map(&WithItsInode, std::views::iota(0, 100));
  };
  const auto batched = model.Batched([](const std::vector<Tensor>& items) {
    std::vector<bool> results(items.size());
    std::transform(items.begin(), items.end(), results.begin(),
                   &IsWhereItWasMade);
    return results;
  });
  int in_place = 0;
  for (const absl::StatusOr<bool>& same : batched.Map(decoded())) {
    in_place += same.value() ? 1 : 0;
  }
  EXPECT_EQ(in_place, 100);
  EXPECT_EQ(model.MapAll(&IsWhereItWasMade, decoded()).value(),
            std::vector(100, true));
  const auto make = decoders.Batched(
      [](const std::vector<int>& indices) {
        std::vector<Tensor> tensors(indices.size());
        std::ranges::transform(indices, tensors.begin(), &WithItsInode);
        return tensors;
      },
      {.max_batch = 8});
  EXPECT_EQ(model.MapAll(&IsWhereItWasMade, make.Map(std::views::iota(0, 100)))
                .value(),
            std::vector(100, true));
  // A tensor that the caller keeps is copied, so the check can tell.
  const Tensor kept = decoded().begin()->value();
  EXPECT_FALSE(model.Submit(&IsWhereItWasMade, kept).Get(kPatience).value());
}

TEST_P(StagesTest, AViewOfAReceivedTensorArrivesDense) {
  auto pool = LaunchPool(context(), {.workers = 1}).value();
  Tensor view = pool.Map(&WithItsInode, std::vector{0})
                    .begin()
                    ->value()
                    .Reshape({2, kFloats / 4})
                    .value()
                    .Transpose(0, 1)
                    .value();
  const auto is_dense = [](Tensor tensor) {
    return tensor.is_contiguous();
  };  // NOLINT(performance-unnecessary-value-param)
  EXPECT_TRUE(pool.Submit(is_dense, std::move(view)).Get(kPatience).value());
}

Tensor Decode(int index) {
  Tensor tensor = Tensor::Empty({kFloats}, {.recycled = true}).value();
  std::ranges::fill(tensor.values<float>().value(), static_cast<float>(index));
  return tensor;
}

// Writes to its inputs, which a half that runs again must not see.
std::vector<int> Predict(std::vector<Tensor> items) {
  std::vector<int> results;
  for (Tensor& item : items) {
    const auto values = item.values<float>().value();
    const bool whole = values.front() == values.back() &&
                       values.front() == values[kFloats / 2];
    results.push_back(whole ? static_cast<int>(++values.back()) : -1);
  }
  usleep(500);
  return results;
}

TEST_P(StagesTest, EveryItemComesOutOnceInOrderWhileWorkersAreKilled) {
  constexpr int kItems = test::kSanitized ? 2000 : 10'000;
  auto decoders = LaunchPool(context(), {.workers = 3}).value();
  auto model = LaunchPool(context(), {.workers = 1}).value();
  // The resident memory of every process, and this one's descriptors.
  const auto usage = [&] {
    std::vector<pid_t> pids = decoders.worker_pids();
    pids.push_back(model.worker_pids()[0]);
    pids.push_back(getpid());
    int64_t bytes = 0;
    for (const pid_t pid : pids) {
      bytes += pid == 0 ? 0 : test::MemoryOf(pid, "Pss");
    }
    return std::pair(bytes, test::DescriptorCount());
  };
  std::mt19937 random(1618);
  int index = 0;
  int kills = 0;
  int failed = 0;
  for (const absl::StatusOr<int>& y : model.Batched(&Predict).Map(
           decoders.Map(&Decode, std::views::iota(0, kItems)))) {
    if (y.ok()) {
      ASSERT_EQ(*y, index + 1);
    } else {
      ASSERT_EQ(KindOf(y.status()), Failure::Kind::kCrashed);
      ++failed;
    }
    if (++index % 100 != 0) continue;
    // About 60 items are in flight, of the 6 GB that pass.
    const auto [bytes, descriptors] = usage();
    ASSERT_LT(bytes, int64_t{test::kSanitized ? 2048 : 256} << 20) << index;
    ASSERT_LT(descriptors, 200) << index;
    const pid_t victim = random() % 2 == 0
                             ? model.worker_pids()[0]
                             : decoders.worker_pids()[random() % 3];
    if (victim != 0 && kill(victim, SIGKILL) == 0) ++kills;
  }
  EXPECT_EQ(index, kItems);
  EXPECT_GT(kills, kItems / 200);
  EXPECT_LE(failed, kills);
  std::cout << kills << " workers killed, " << failed << " items failed\n";
}

}  // namespace
}  // namespace tine
