// Runs twice: with the machine's own driver or none, and on the fake.

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "tine/core/os/internal/thread_pool.h"
#include "tine/tests/launcher/loader/datasets.h"

namespace tine {
namespace {

TINE_TEST_SUITE(LoaderMemoryTest);

struct Usage {
  int threads = 0;
  int descriptors = 0;
  int buffers = 0;
  bool operator==(const Usage&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Usage& usage) {
    return out << usage.threads << " threads, " << usage.descriptors
               << " descriptors, " << usage.buffers << " mappings of buffers";
  }
};

Usage UsageOf(pid_t pid) {
  const std::filesystem::path proc = "/proc/" + std::to_string(pid);
  // A worker lets go of its last batch just after it has sent it.
  EXPECT_TRUE(pid == getpid() || test::Eventually([&] {
                return test::ReadFile(proc / "stat").find(") S") !=
                       std::string::npos;
              }));
  const auto count = [&](const char* folder) {
    return static_cast<int>(
        std::distance(std::filesystem::directory_iterator(proc / folder), {}));
  };
  Usage usage{count("task"), count("fd")};
  std::istringstream maps(test::ReadFile(proc / "maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find("tine-buffer") != std::string::npos) ++usage.buffers;
  }
  return usage;
}

// Zero unless the driver is the fake.
int TimesPinned() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* calls = driver ? dlsym(driver, "TineFakeCudaCalls") : nullptr;
  return calls ? reinterpret_cast<int (*)(const char*)>(calls)(
                     "cuMemHostRegister")
               : 0;
}

bool OnFakeDriver() { return std::getenv("EXPECT_FAKE_CUDA") != nullptr; }

bool HasGpu() { return OnFakeDriver() || cuda::DeviceCount().value_or(0) > 0; }

TEST_P(LoaderMemoryTest, FiveEpochsUseNoMoreThanOneAndPrintNothing) {
  std::atomic<int64_t> sum = 0;
  internal::ParallelFor(
      1000, 1, [&](int64_t begin, int64_t end) { sum += end - begin; });
  ASSERT_EQ(sum, 1000);
  ReleaseIdleMemory();
  testing::internal::CaptureStderr();
  auto loader = LaunchLoader(
      context(),
      {.workers = 2, .batch_size = 8, .pin_memory = true, .shuffle = true},
      Images{.count = 100});
  const auto run = [&](int epoch) {
    Numbers labels;
    for (absl::StatusOr<Image>& batch : loader->Epoch(epoch)) {
      ASSERT_OK(batch);
      EXPECT_TRUE(IsIntact(*batch));
      EXPECT_EQ(batch->pixels.is_pinned(), HasGpu());
      EXPECT_EQ(batch->label.is_pinned(), HasGpu());
      labels = Flat({labels, NumbersOf(batch->label)});
    }
    EXPECT_EQ(Sorted(labels), Below(100));
  };
  run(0);
  std::vector<pid_t> pids = loader->worker_pids();
  pids.push_back(getpid());
  std::vector<Usage> before;
  std::vector<int64_t> memory;
  for (const pid_t pid : pids) {
    before.push_back(UsageOf(pid));
    memory.push_back(test::MemoryOf(pid, "Rss"));
  }
  const int pinned = TimesPinned();
  EXPECT_EQ(pinned > 0, OnFakeDriver());

  for (int epoch = 1; epoch < 5; ++epoch) run(epoch);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(TimesPinned(), pinned);
  for (size_t i = 0; i < pids.size(); ++i) {
    Usage after = UsageOf(pids[i]);
    // Standard error was captured through a spare descriptor.
    if (pids[i] == getpid()) ++after.descriptors;
    EXPECT_EQ(after, before[i]);
    const int64_t growth = test::MemoryOf(pids[i], "Rss") - memory[i];
    std::cout << (pids[i] == getpid() ? "Parent: " : "Worker: ") << after
              << ", grown by " << growth / 1024 << " KiB\n";
    // ASan holds back what is freed.
    if (!test::kAddressSanitizer) {
      // A buffer may have held only a short batch so far.
      EXPECT_LT(growth, 2 << 20);
    }
  }
}

// Each epoch forks again, from a parent that has pinned memory and threads.
TEST_P(LoaderMemoryTest, NewWorkersForEachEpochLeaveNothingBehind) {
  internal::ParallelFor(1000, 1, [](int64_t, int64_t) {});
  ReleaseIdleMemory();
  testing::internal::CaptureStderr();
  auto loader = LaunchLoader(context(),
                             {.workers = 2,
                              .batch_size = 8,
                              .pin_memory = true,
                              .persistent_workers = false},
                             Images{.count = 100});
  std::vector<Usage> usage;
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (absl::StatusOr<Image>& batch : loader->Epoch(epoch)) {
      EXPECT_TRUE(batch.ok() && IsIntact(*batch)) << batch.status();
    }
    usage.push_back(UsageOf(getpid()));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(usage.back(), usage.front());
}

TEST_P(LoaderMemoryTest, BatchesThatAreKeptAreNeverOverwritten) {
  for (const int workers : {0, 2}) {
    std::vector<Image> kept;
    for (auto& batch :
         LaunchLoader(context(),
                      {.workers = workers, .batch_size = 2, .pin_memory = true},
                      Images{.count = 41})
             ->Epoch(0)) {
      kept.push_back(batch.value());
    }
    EXPECT_EQ(kept.size(), 21);
    for (const Image& batch : kept) {
      EXPECT_TRUE(IsIntact(batch));
      EXPECT_FALSE(batch.pixels.is_shared());
      EXPECT_EQ(batch.pixels.is_pinned(), HasGpu());
    }
  }
}

// Nine buffers of 32 MiB are more than a process keeps by default. The epoch is
// long enough for each worker to make three batches, however they are spread.
TEST(LargeBatchTest, BuffersAreStillMappedAndPinnedOnce) {
  ReleaseIdleMemory();
  auto loader = LaunchLoader(
      Context(), {.workers = 3, .batch_size = 32, .pin_memory = true},
      Images{.count = 32 * 21, .bytes = 1 << 20});
  for (auto& batch : loader->Epoch(0)) ASSERT_OK(batch);
  const int pinned = TimesPinned();
  EXPECT_GE(UsageOf(getpid()).buffers, 9);
  for (auto& batch : loader->Epoch(1)) ASSERT_OK(batch);
  EXPECT_EQ(TimesPinned(), pinned);
}

}  // namespace
}  // namespace tine
