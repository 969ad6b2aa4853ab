// The budgets for recycled buffers grow and shrink with a pool.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

#include "gtest/gtest.h"
#include "tine/tests/core/memory/memory_files.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/copy_counter.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace tine {
namespace {

using test::CopiedBytes;
using test::kPatience;
using test::MappedBufferBytes;
using test::ReservedBytes;

constexpr int64_t kBytes = 4 << 20;
constexpr int64_t kDefaultLimit = kDefaultIdleMemoryLimit;

Tensor Sevens(int64_t bytes = kBytes) {
  Tensor tensor = Tensor::Empty({bytes / 4}).value();
  std::ranges::fill(tensor.values<float>().value(), 7.0F);
  return tensor;
}

float Last(const Tensor& tensor) {
  return tensor.values<const float>().value().back();
}

float LastOnceSet(const Tensor& tensor, const Event& gate) {
  return gate.Wait(kPatience).ok() ? Last(tensor) : 0;
}

// The budgets are the parent's, whatever the start method. Fork also works in
// an isolated test.
Pool<> ReadyPool(int workers) {
  Pool<> pool = LaunchPool({StartMethod::kFork}, {.workers = workers}).value();
  EXPECT_OK(pool.WaitUntilReady(kPatience));
  return pool;
}

// No task ends before all are submitted. Gives the descriptors open by then.
int SubmitAtOnce(Pool<>& pool, int count, const Tensor& tensor = Sevens()) {
  const Event gate = MakeEvent().value();
  std::vector<Future<float>> futures;
  futures.reserve(count);
  for (int i = 0; i < count; ++i) {
    futures.push_back(pool.Submit(&LastOnceSet, tensor, gate));
  }
  const int descriptors = test::DescriptorCount();
  EXPECT_OK(gate.Set());
  for (Future<float>& future : futures) {
    EXPECT_EQ(future.Get(kPatience).value(), 7);
  }
  return descriptors;
}

TEST(BuffersTest, SubmitCopiesEachTensorOnceForManyWorkers) {
  test::Isolated([] {
    test::SetSoftLimit(RLIMIT_NOFILE, 1024);
    Pool<> pool = ReadyPool(64);
    const int64_t copied = CopiedBytes();
    const int64_t reserved = ReservedBytes();
    SubmitAtOnce(pool, 256);
    EXPECT_EQ((ReservedBytes() - reserved) / kBytes, 256);
    SubmitAtOnce(pool, 256);
    EXPECT_EQ(CopiedBytes() - copied, 2 * 256 * kBytes);
    // Each worker may not yet have let go of its last buffer.
    EXPECT_LE((ReservedBytes() - reserved) / kBytes, 256 + 64);
  });
}

TEST(BuffersTest, MapCopiesEachTensorOnceForManyWorkers) {
  test::Isolated([] {
    test::SetSoftLimit(RLIMIT_NOFILE, 1024);
    Pool<> pool = ReadyPool(64);
    const Tensor tensor = Sevens();
    const Event gate = MakeEvent().value();
    // No task ends before the map's window is full.
    const auto item = [&](int index) {
      if (index == 255) gate.Set().IgnoreError();
      return Tensor(tensor);
    };
    auto tensors = std::views::iota(0, 768) | std::views::transform(item);
    const int64_t copied = CopiedBytes();
    const int64_t reserved = ReservedBytes();
    EXPECT_EQ(pool.MapAll(&LastOnceSet, tensors, gate).value(),
              std::vector<float>(768, 7));
    EXPECT_EQ(CopiedBytes() - copied, 768 * kBytes);
    EXPECT_LE((ReservedBytes() - reserved) / kBytes, 256 + 64);
  });
}

TEST(BuffersTest, ALongQueueLeavesDescriptorsForOtherUses) {
  test::Isolated([] {
    test::SetSoftLimit(RLIMIT_NOFILE, 1024);
    for (int i = 0; i < 300; ++i) ASSERT_GE(open("/dev/null", O_RDONLY), 0);
    Pool<> pool = ReadyPool(64);
    EXPECT_LT(SubmitAtOnce(pool, 1000, Sevens(128 << 10)), 1024 - 100);
  });
}

// Most of the descriptors are taken already, so some tasks wait in buffers
// while others wait on the heap, and need new buffers as they are sent.
TEST(BuffersTest, AMapDoesNotRunOutOfDescriptors) {
  test::Isolated([] {
    test::SetSoftLimit(RLIMIT_NOFILE, 1024);
    Pool<> pool = ReadyPool(150);
    for (int count = test::DescriptorCount(); count < 780; ++count) {
      ASSERT_GE(open("/dev/null", O_RDONLY), 0);
    }
    const auto slowly = [](const Tensor& tensor) {
      usleep(100'000);
      return Last(tensor);
    };
    const std::vector<Tensor> tensors(2000, Sevens(128 << 10));
    const auto results = pool.MapAll(slowly, tensors);
    ASSERT_OK(results);
    EXPECT_EQ(*results, std::vector<float>(2000, 7));
  });
}

TEST(BuffersTest, TheBudgetGoesBackAsThePoolShrinksAndEnds) {
  test::Isolated([] {
    Pool<> pool = ReadyPool(20);
    SubmitAtOnce(pool, 100);
    EXPECT_EQ(MappedBufferBytes(), 100 * kBytes);
    ASSERT_OK(pool.Resize(12));
    EXPECT_EQ(MappedBufferBytes(), 12 * (32 << 20));
    ASSERT_OK(pool.Close(kPatience));
    EXPECT_EQ(MappedBufferBytes(), kDefaultLimit);
  });
}

TEST(BuffersTest, TheBudgetGoesBackAsThePoolStops) {
  test::Isolated([] {
    Pool<> pool = ReadyPool(1);
    ASSERT_OK(pool.Resize(16));
    SubmitAtOnce(pool, 80);
    EXPECT_EQ(MappedBufferBytes(), 80 * kBytes);
    ASSERT_OK(pool.Stop());
    EXPECT_EQ(MappedBufferBytes(), kDefaultLimit);
  });
}

TEST(BuffersTest, ReleaseIdleMemoryEmptiesAGrownBudget) {
  test::Isolated([] {
    Pool<> pool = ReadyPool(16);
    SubmitAtOnce(pool, 80);
    ASSERT_GT(MappedBufferBytes(), kDefaultLimit);
    ReleaseIdleMemory();
    EXPECT_EQ(MappedBufferBytes(), 0);
  });
}

TEST(BuffersTest, ALimitThatWasSetHolds) {
  test::Isolated([] {
    Pool<> pool = ReadyPool(16);
    for (const int64_t limit : {kDefaultLimit - kBytes, 8 * kBytes}) {
      SetIdleMemoryLimit(limit);
      SubmitAtOnce(pool, 80);
      EXPECT_EQ(MappedBufferBytes(), limit);
    }
  });
}

}  // namespace
}  // namespace tine
