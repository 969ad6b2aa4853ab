// Epochs of both kinds of dataset, while the workers are killed, stopped and
// short of memory at random.

#include "tine/tests/support/chaos.h"

#include <cstdint>
#include <optional>
#include <random>

#include "tine/tests/launcher/loader/datasets.h"

namespace tine {
namespace {

using test::Exposed;

constexpr int kWorkers = 3;
constexpr int64_t kRows = 2;
constexpr int64_t kBatches = 12;
// Enough for a batch to need a recycled buffer.
constexpr int64_t kSampleSize = 5000;

// A sample starts and ends with its number.
Tensor MakeSample(int64_t number, const test::ChildFaults& faults) {
  faults.Apply();
  // Long enough for signals to land inside batches, and for batches to move.
  if (number % 9 == 0) usleep(1500);
  const test::Shelter shelter;
  Tensor sample =
      Tensor::Zeros({kSampleSize}, {.dtype = DType::kInt64}).value();
  const auto values = sample.values<int64_t>().value();
  values.front() = values.back() = number;
  return sample;
}

struct Indexed {
  size_t size() const { return kBatches * kRows; }
  Tensor Get(size_t index) const {
    return MakeSample(static_cast<int64_t>(index), faults);
  }
  test::ChildFaults faults;
  static constexpr auto kTineFields = std::tuple(&Indexed::faults);
};

// Gives the same batches as Indexed does.
struct Streamed {
  struct Stream {
    std::optional<Tensor> Next() {
      const int64_t batch = given / kRows * shard.count + shard.index;
      if (batch >= kBatches) return std::nullopt;
      return MakeSample(batch * kRows + given++ % kRows, faults);
    }
    StreamShard shard;
    test::ChildFaults faults;
    int64_t given = 0;
  };
  Stream Open(const StreamShard& shard) const { return {shard, faults}; }
  test::ChildFaults faults;
  static constexpr auto kTineFields = std::tuple(&Streamed::faults);
};

void CheckBatch(const Tensor& batch, int64_t number) {
  const auto values = batch.values<const int64_t>().value();
  ASSERT_EQ(values.size(), kRows * kSampleSize);
  for (int64_t row = 0; row < kRows; ++row) {
    EXPECT_EQ(values[row * kSampleSize], number * kRows + row);
    EXPECT_EQ(values[(row + 1) * kSampleSize - 1], number * kRows + row);
  }
}

// Leaves the epoch after `most` batches. Returns how many were errors.
int CheckEpoch(Loader<Tensor>& loader, int64_t most) {
  Batches<Tensor> batches = Exposed([&] { return loader.Epoch(0); });
  int errors = 0;
  int64_t number = 0;
  bool failed = false;
  for (auto batch = Exposed([&] { return batches.begin(); });
       batch != batches.end(); Exposed([&] { ++batch; }), ++number) {
    if (number == most) return errors;
    failed = !batch->ok();
    if (failed) {
      EXPECT_TRUE(test::IsInjected(batch->status())) << batch->status();
      ++errors;
    } else {
      CheckBatch(**batch, number);
    }
  }
  EXPECT_TRUE(number == kBatches || failed) << "It ended after " << number;
  return errors;
}

template <typename Dataset>
void RunLoaders(const Context& context, test::Chaos& chaos) {
  std::mt19937 random(7);
  LoaderOptions options{.workers = kWorkers, .batch_size = kRows};
  while (!chaos.done() && !testing::Test::HasFailure()) {
    options.persistent_workers = random() % 8 != 0;
    auto loader = Exposed([&] {
      return LaunchLoader(context, options, Dataset{chaos.child_faults()});
    });
    EXPECT_TRUE(loader.ok() || test::IsInjected(loader.status()))
        << loader.status();
    for (int epoch = 0; loader.ok() && epoch < 10; ++epoch) {
      CheckEpoch(*loader, static_cast<int64_t>(random() % (4 * kBatches)));
    }
    Exposed([&] { const auto last = std::move(loader); });
  }
  auto unharmed = LaunchLoader(context, options, Dataset());
  EXPECT_EQ(CheckEpoch(unharmed.value(), kBatches), 0);
}

TINE_TEST_SUITE(LoaderChaosTest);

constexpr test::ChaosOptions kChaos{.allocations_per_parent_failure = 1000,
                                    .allocations_per_child_failure = 500};

TEST_P(LoaderChaosTest, EachIndexedBatchIsRightOrAnError) {
  test::RunWithChaos(kChaos, [&](test::Chaos& chaos) {
    RunLoaders<Indexed>(context(), chaos);
  });
}

TEST_P(LoaderChaosTest, AStreamIsRightUntilItsEndOrAnError) {
  test::RunWithChaos(kChaos, [&](test::Chaos& chaos) {
    RunLoaders<Streamed>(context(), chaos);
  });
}

}  // namespace
}  // namespace tine
