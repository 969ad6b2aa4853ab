#include <set>
#include <vector>

#include "tine/tests/launcher/loader/datasets.h"

namespace tine {
namespace {

using absl::StatusCode;
using test::Fails;

TINE_TEST_SUITE(StreamTest);

TEST_P(StreamTest, WorkersTakeTurnsUntilEachHasEnded) {
  LoaderOptions options{.workers = 2, .batch_size = 2};
  const Streaming dataset{.count = 10, .run = 7};
  auto loader = LaunchLoader(context(), options, dataset);
  ASSERT_OK(loader);
  EXPECT_EQ(loader->batches_per_epoch(), std::nullopt);
  const Rows all{{0, 1}, {7, 8}, {2, 3}, {9}, {4, 5}, {6}};
  EXPECT_EQ(RowsOf(loader->Epoch(0)), all);
  EXPECT_EQ(RowsOf(loader->Epoch(0)), all);
  options.drop_last = true;
  EXPECT_EQ(RowsOf(LaunchLoader(context(), options, dataset)->Epoch(0)),
            (Rows{{0, 1}, {7, 8}, {2, 3}, {4, 5}}));
}

TEST_P(StreamTest, RanksReadEverySampleOnce) {
  for (const int workers : {0, 3}) {
    Rows shares;
    for (const int rank : {0, 1}) {
      shares.push_back(Flat(RowsOf(
          LaunchLoader(
              context(),
              {.workers = workers, .batch_size = 4, .rank = rank, .ranks = 2},
              Streaming{.count = 45, .run = 10})
              ->Epoch(0))));
    }
    EXPECT_EQ(Sorted(Flat(shares)), Below(45));
  }
}

TEST_P(StreamTest, ResumesAtEveryBatch) {
  for (const int workers : {0, 3}) {
    auto loader = LaunchLoader(context(), {.workers = workers, .batch_size = 2},
                               Streaming{.count = 17, .run = 13});
    const Rows all = RowsOf(loader->Epoch(0));
    for (size_t first = 0; first <= all.size(); ++first) {
      EXPECT_EQ(RowsOf(loader->Epoch(0, {.first_batch = first})),
                Rows(all.begin() + first, all.end()));
    }
    EXPECT_TRUE(Fails(
        StatusesOf(loader->Epoch(0, {.first_batch = all.size() + 1})).at(0),
        StatusCode::kOutOfRange, "only 9 batches"));
  }
}

TEST_P(StreamTest, AReplacementGoesOnExactlyWhereItsWorkerDied) {
  const Streaming dataset{.count = 60, .trap = {.at = 33}};
  auto loader =
      LaunchLoader(context(), {.workers = 2, .batch_size = 3}, dataset);
  const Rows interrupted = RowsOf(loader->Epoch(0));
  EXPECT_EQ(dataset.trap.sprung[0], 2);
  EXPECT_EQ(Sorted(Flat(interrupted)), Below(60));
  EXPECT_EQ(interrupted, RowsOf(loader->Epoch(0)));
}

TEST_P(StreamTest, NoticesAStreamThatDoesNotRepeat) {
  const std::vector<absl::Status> statuses = StatusesOf(
      LaunchLoader(context(), {.workers = 1, .batch_size = 3},
                   Streaming{.count = 60, .trap = {.at = 7}, .adds_pid = true})
          ->Epoch(0));
  ASSERT_EQ(statuses.size(), 3);
  EXPECT_TRUE(Fails(statuses[2], StatusCode::kDataLoss, "gave other samples"));
}

TEST_P(StreamTest, AnErrorEndsTheEpoch) {
  auto loader =
      LaunchLoader(context(), {.workers = 2, .batch_size = 2},
                   Streaming{.count = 60, .trap = {5, Trap::Kind::kError}});
  for (int epoch = 0; epoch < 2; ++epoch) {
    const std::vector<absl::Status> statuses = StatusesOf(loader->Epoch(epoch));
    ASSERT_EQ(statuses.size(), 4);
    EXPECT_TRUE(Fails(statuses[3], StatusCode::kNotFound,
                      "ends early, at batch 3, in shard 1"));
  }
}

TEST_P(StreamTest, TwoEpochsCanBeReadSideBySide) {
  auto loader = LaunchLoader(context(), {.workers = 1}, Streaming{.count = 6});
  Batches<Tensor> outer = loader->Epoch(0);
  int64_t next = 0;
  for (auto& batch : outer) {
    EXPECT_EQ(NumbersOf(batch.value()), Numbers{next++});
    EXPECT_EQ(Flat(RowsOf(loader->Epoch(1))), Below(6));
  }
  EXPECT_EQ(next, 6);
}

// Each shard has one sample: its two seeds.
struct ShardSeeds {
  struct Stream {
    std::optional<Tensor> Next() { return std::exchange(seeds, std::nullopt); }
    std::optional<Tensor> seeds;
  };
  Stream Open(const StreamShard& shard) const {
    return {
        *Tensor::FromValues<uint64_t>({2}, {shard.seed, shard.common_seed})};
  }
  static constexpr auto kTineFields = std::tuple();
};

TEST_P(StreamTest, SeedsDifferByWorkerAndEpochAndRepeatInASecondRun) {
  const auto run = [&] {
    auto loader =
        LaunchLoader(context(), {.workers = 4, .seed = 5}, ShardSeeds());
    std::vector<uint64_t> seeds;
    for (const int epoch : {0, 1}) {
      for (auto& batch : loader->Epoch(epoch)) {
        const std::vector<uint64_t> pair = *batch->ToVector<uint64_t>();
        seeds.insert(seeds.end(), pair.begin(), pair.end());
      }
    }
    return seeds;
  };
  const std::vector<uint64_t> seeds = run();
  EXPECT_EQ(std::set(seeds.begin(), seeds.end()).size(), 2 * (4 + 1));
  EXPECT_EQ(run(), seeds);
}

struct Endless {
  struct Stream {
    std::optional<Image> Next() { return images->Get(next++); }
    const Images* images;
    size_t next = 0;
  };
  Stream Open(const StreamShard& /*shard*/) const { return {&images}; }

  Images images{.bytes = 1 << 20};
  static constexpr auto kTineFields = std::tuple(&Endless::images);
};

TEST_P(StreamTest, PullsOnlyWhatIsInFlightFromAnEndlessSource) {
  const Endless dataset;
  auto loader = LaunchLoader(context(), {.workers = 2, .prefetch = 4}, dataset);
  const pid_t worker = loader->worker_pids().at(0);
  {
    Batches<Image> batches = loader->Epoch(0);
    for (int i = 0; i < 10; ++i) {
      ASSERT_TRUE(IsIntact(batches.begin()->value()));
    }
    dataset.images.made.Await(0, 18);
    const int64_t memory = test::MemoryOf(worker, "Rss");
    absl::SleepFor(absl::Seconds(1));
    EXPECT_EQ(dataset.images.made[0], 18);
    for (int i = 0; i < 200; ++i) {
      ASSERT_TRUE(IsIntact(batches.begin()->value()));
    }
    // A sanitizer has memory of its own, and holds back what is freed.
    if (!test::kAddressSanitizer && !test::kThreadSanitizer) {
      EXPECT_LT(test::MemoryOf(worker, "Shared_Dirty"), 32 << 20);
      EXPECT_LT(test::MemoryOf(worker, "Rss") - memory, 4 << 20);
    }
    EXPECT_GT(memory, 0);
  }
  EXPECT_LE(dataset.images.made[0], 218);
}

TEST_P(StreamTest, DroppingAnEpochDoesNotWaitForAStuckWorker) {
  const Streaming dataset{.count = 9, .trap = {1, Trap::Kind::kHang}};
  auto loader = LaunchLoader(context(), {.workers = 1}, dataset);
  Batches<Tensor> batches = loader->Epoch(0);
  EXPECT_OK(*batches.begin());
  dataset.trap.sprung.Await(0);
}

TEST(StreamOptionsTest, RefusesWhatNeedsIndices) {
  EXPECT_TRUE(Fails(LaunchLoader(Context(), {.shuffle = true}, Streaming()),
                    StatusCode::kInvalidArgument, "Shuffle in its Open"));
  auto loader = LaunchLoader(Context(), {}, Streaming());
  EXPECT_TRUE(Fails(StatusesOf(loader->Epoch(0, {.indices = {{0, 1}}})).at(0),
                    StatusCode::kInvalidArgument, "`indices`"));
}

}  // namespace
}  // namespace tine
