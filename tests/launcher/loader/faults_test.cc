// Loaders whose workers hang, stop or are slow, whose threads are cancelled, or
// that run out of memory.

#include <pthread.h>

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "tine/tests/launcher/loader/datasets.h"
#include "tine/tests/support/failing_allocations.h"

namespace tine {
namespace {

using test::Exposed;
using test::Fails;
using Code = absl::StatusCode;

TINE_TEST_SUITE(LoaderFaultsTest);

// Sample 2 kills its worker, and no worker can start after that.
struct Vanishing {
  size_t size() const { return 100; }
  Tensor Get(size_t index) const {
    if (index == 2 && gone.Set().ok()) Die();
    return Scalar(0);
  }
  Event TineGetState() const { return gone; }
  static Vanishing TineFromState(Event gone) {
    if (gone.is_set()) test::Hang();
    return {std::move(gone)};
  }
  Event gone;
};

TEST_P(LoaderFaultsTest, TheTimeoutEndsAReplacementThatHangsAsItStarts) {
  const std::vector<absl::Status> statuses = StatusesOf(
      LaunchLoader(context(), {.workers = 1, .timeout = absl::Seconds(2)},
                   Vanishing{MakeEvent().value()})
          .value()
          .Epoch(0));
  ASSERT_EQ(statuses.size(), 3);
  EXPECT_TRUE(Fails(statuses[2], Code::kDeadlineExceeded, "ends early"));
}

TEST_P(LoaderFaultsTest, AStoppedWorkerCostsOneBatchAndHoldsUpNoDestructor) {
  auto loader = LaunchLoader(
      context(), {.workers = 2, .timeout = absl::Seconds(2)}, Counting{8});
  kill(loader.value().worker_pids()[1], SIGSTOP);
  const std::vector<absl::Status> statuses = StatusesOf(loader->Epoch(0));
  EXPECT_TRUE(Fails(statuses.at(1), Code::kDeadlineExceeded));
  EXPECT_EQ(std::ranges::count(statuses, absl::OkStatus()), 7);

  std::vector<pid_t> pids;
  ASSERT_TRUE(test::Eventually([&] {
    pids = loader->worker_pids();
    return std::ranges::count(pids, 0) == 0;
  }));
  for (const pid_t pid : pids) kill(pid, SIGSTOP);
  loader->Epoch(1);
  loader = absl::CancelledError();
  for (const pid_t pid : pids) EXPECT_FALSE(test::IsRunning(pid));
}

// Every fourth sample ends only once `together` such samples have begun. Cell 0
// counts those, and cell 1 all. A sample is its seed.
struct Uneven {
  size_t size() const { return 48; }
  Tensor Get(size_t index, const SampleInfo& info) const {
    ++begun[1];
    if (index % 4 == 0) {
      ++begun[0];
      begun.Await(0, (static_cast<int>(index) / 4 / together + 1) * together);
    }
    return Scalar(static_cast<int64_t>(info.seed));
  }
  int together = 1;
  Board begun = Board::Make();
  static constexpr auto kTineFields =
      std::tuple(&Uneven::together, &Uneven::begun);
};

TEST_P(LoaderFaultsTest, SlowBatchesAreSpreadOverTheWorkers) {
  const Rows expected =
      RowsOf(LaunchLoader(context(), {}, Uneven()).value().Epoch(3));
  // With a `prefetch` of 2, two slow ones are requested at a time.
  const Uneven dataset{.together = 2};
  auto loader = LaunchLoader(context(), {.workers = 4}, dataset);
  EXPECT_EQ(RowsOf(loader.value().Epoch(3)), expected);
  EXPECT_EQ(dataset.begun[1], 48);
}

struct Names {
  size_t size() const { return names.size(); }
  std::string Get(size_t index) const { return names[index]; }
  std::vector<std::string> names;
  static constexpr auto kTineFields = std::tuple(&Names::names);
};

TEST_P(LoaderFaultsTest, AWorkerKeepsOneCopyOfManyNames) {
  constexpr int64_t kCount = 40'000;
  constexpr int64_t kLength = 1000;
  ReleaseIdleMemory();
  auto loader = LaunchLoader(
      context(), {.workers = 4, .batch_size = 0},
      Names{std::vector<std::string>(kCount, std::string(kLength, 'n'))});
  std::vector<pid_t> pids = loader.value().worker_pids();
  for (const pid_t pid : pids) {
    // A sanitizer has memory of its own, and holds back what is freed.
    if (test::kSanitized) break;
    EXPECT_LT(test::MemoryOf(pid, "Private_Dirty"), kCount * kLength * 5 / 4);
  }
  pids.push_back(getpid());
  for (const pid_t pid : pids) {
    const std::string maps =
        test::ReadFile("/proc/" + std::to_string(pid) + "/maps");
    EXPECT_EQ(maps.find("tine-buffer"), std::string::npos) << pid;
    EXPECT_EQ(maps.find("tine-frozen"), std::string::npos) << pid;
  }
  EXPECT_EQ(loader->Epoch(0, {.first_batch = kCount - 1}).begin()->value(),
            std::string(kLength, 'n'));
}

struct Texts {
  size_t size() const { return 2; }
  std::string Get(size_t /*index*/) const {
    ++made[0];
    return std::string(17 << 20, 't');
  }
  Board made = Board::Make();
  static constexpr auto kTineFields = std::tuple(&Texts::made);
};

// A message this large is written a second time, to be measured.
TEST_P(LoaderFaultsTest, ALargeBatchIsMadeOnce) {
  const Texts dataset;
  auto loader =
      LaunchLoader(context(), {.workers = 1, .batch_size = 2}, dataset);
  EXPECT_EQ(loader.value().Epoch(0).begin()->value().size(), 17 << 20);
  EXPECT_EQ(dataset.made[0], 2);
}

// Checks an epoch of the numbers below `count`, one in each batch.
void CheckEpoch(Loader<Tensor>& loader, int64_t count, bool streams) {
  Batches<Tensor> batches = Exposed([&] { return loader.Epoch(0); });
  int64_t next = 0;
  bool failed = false;
  for (auto batch = Exposed([&] { return batches.begin(); });
       batch != batches.end(); Exposed([&] { ++batch; }), ++next) {
    EXPECT_FALSE(failed && streams) << "An error must end a stream's epoch";
    failed = !batch->ok();
    if (failed) {
      EXPECT_TRUE(Fails(*batch, Code::kResourceExhausted));
    } else {
      EXPECT_EQ(NumbersOf(**batch), Numbers{next});
    }
  }
  // Only the start of an indexed epoch can fail as a whole.
  EXPECT_TRUE(next == count || (failed && (streams || next == 1))) << next;
}

TEST_P(LoaderFaultsTest, AFailedAllocationCostsAnErrorAndNoOtherBatch) {
  for (const int workers : {0, 2}) {
    const LoaderOptions options{.workers = workers, .prefetch = 1};
    auto indexed = LaunchLoader(context(), options, Counting{4}).value();
    auto streamed = LaunchLoader(context(), options, Streaming{4}).value();
    for (const int64_t in_a_row : {1, 5}) {
      EXPECT_GT(test::FailEachAllocation([&] { CheckEpoch(indexed, 4, false); },
                                         in_a_row),
                20);
      EXPECT_GT(test::FailEachAllocation([&] { CheckEpoch(streamed, 4, true); },
                                         in_a_row),
                20);
    }
    EXPECT_EQ(Flat(RowsOf(indexed.Epoch(0))), Below(4));
    EXPECT_EQ(Flat(RowsOf(streamed.Epoch(0))), Below(4));
  }
}

TEST(LoaderMemoryTest, LaunchingAndStackingReportAFailedAllocation) {
  const Counting dataset{4};
  const std::vector<Tensor> samples = {Scalar(1), Scalar(2)};
  const auto scenario = [&] {
    for (const absl::Status& status :
         {Exposed([&] { return LaunchLoader({}, {}, dataset).status(); }),
          Exposed([&] { return Stack(samples).status(); })}) {
      EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << status;
    }
  };
  EXPECT_GT(test::FailEachAllocation(scenario), 5);
}

// The numbers below 6. Sample 3 waits for cell 1, and sets cell 0 first.
struct Gated {
  struct Stream {
    std::optional<Tensor> Next() {
      if (next == 6) return std::nullopt;
      if (next == 3) {
        gate[0] = 1;
        gate.Await(1);
      }
      return Scalar(next++);
    }
    Board gate;
    int64_t next = 0;
  };
  Stream Open(const StreamShard& /*shard*/) const { return {gate}; }
  Board gate = Board::Make();
  static constexpr auto kTineFields = std::tuple(&Gated::gate);
};

TEST_P(LoaderFaultsTest, AThreadCancelledAsItWaitsLosesNoBatch) {
  if (test::kSanitized) {
    GTEST_SKIP() << "Sanitizers lose track of a cancelled thread's stack";
  }
  for (const int workers : {0, 1}) {
    const Gated dataset;
    auto loader =
        LaunchLoader(context(), {.workers = workers, .batch_size = 2}, dataset);
    Batches<Tensor> batches = loader.value().Epoch(0);
    EXPECT_EQ(NumbersOf(batches.begin()->value()), (Numbers{0, 1}));
    std::thread waiter([&] {
      batches.begin();
      ADD_FAILURE() << "The thread was not cancelled";
    });
    dataset.gate.Await(0);
    pthread_cancel(waiter.native_handle());
    waiter.join();
    dataset.gate[1] = 1;
    EXPECT_EQ(RowsOf(std::move(batches)), (Rows{{2, 3}, {4, 5}}));
  }
}

}  // namespace
}  // namespace tine
