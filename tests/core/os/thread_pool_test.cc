#include "tine/core/os/internal/thread_pool.h"

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/thread.h"
#include "tine/tests/support/in_child.h"
#include "tine/tests/support/support.h"

namespace tine::internal {
namespace {

using test::InChild;

// The state letter of each compute thread.
std::string ComputeThreadStates() {
  const std::string name = "(tine-compute) ";
  std::string states;
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    const size_t at = line.find(name);
    if (at != std::string::npos) states += line[at + name.size()];
  }
  return states;
}

// Returns only if `count` threads run the loop at once.
void Meet(int count) {
  std::latch all(count);
  ParallelFor(count, 1, [&](int64_t, int64_t) { all.arrive_and_wait(); });
}

TEST(ThreadPool, VisitsEachIndexOnce) {
  for (const char* threads : {"1", "3"}) {
    InChild(threads, [] {
      for (const int count : {0, 1, 2, 13, 1000}) {
        for (const int grain : {0, 1, 5, 2000}) {
          std::vector<int> visits(count);
          ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
            EXPECT_GE(end - begin, std::min(grain, count));
            for (int64_t i = begin; i < end; ++i) ++visits[i];
          });
          EXPECT_EQ(visits, std::vector<int>(count, 1));
        }
      }
    });
  }
}

TEST(ThreadPool, StartsThreadsOnlyForWorkAndLetsThemSleep) {
  InChild("4", [] {
    ParallelFor(100, 100, [](int64_t, int64_t) {});
    EXPECT_EQ(ComputeThreadStates(), "");
    Meet(2);
    EXPECT_EQ(ComputeThreadStates().size(), 1U);
    Meet(4);
    ParallelFor(1000, 1, [](int64_t, int64_t) {});
    ASSERT_EQ(ComputeThreadStates().size(), 3U);
    while (ComputeThreadStates() != "SSS") std::this_thread::yield();
    // TSan's own threads vary in number after a fork.
    if (!test::kThreadSanitizer) {
      EXPECT_EQ(ForeignThreadCount(), 0);
    }
  });
}

TEST(ThreadPool, TakesItsSizeFromTheEnvironmentOnceInEachProcess) {
  struct Case {
    const char* tine;
    const char* openmp;
    int expected;
  };
  EXPECT_GE(ComputeThreadCount(), 1);
  for (const Case& c :
       {Case{"5", "7", 5}, Case{"", "7", 7}, Case{"0", "6,2", 6},
        Case{"99999", "", 1024}, Case{"many", "-1", AvailableCpuCount()}}) {
    InChild(c.tine, [&] {
      setenv("OMP_NUM_THREADS", c.openmp, 1);
      EXPECT_EQ(ComputeThreadCount(), c.expected);
      setenv("TINE_NUM_THREADS", "11", 1);
      EXPECT_EQ(ComputeThreadCount(), c.expected);
    });
  }
}

TEST(ThreadPool, RunsNestedLoopsFromManyThreads) {
  InChild("3", [] {
    std::atomic<int64_t> total = 0;
    std::vector<std::jthread> callers(6);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        ParallelFor(50, 1, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            ParallelFor(20, 1, [&](int64_t a, int64_t b) { total += b - a; });
          }
        });
      });
    }
    callers.clear();
    EXPECT_EQ(total, 6 * 50 * 20);
  });
}

TEST(ThreadPool, WorksOnBothSidesOfAForkWhileBusy) {
  if (test::kThreadSanitizer) {
    GTEST_SKIP() << "ThreadSanitizer allows no threads after such a fork";
  }
  InChild("3", [] {
    Meet(3);
    std::jthread busy([](const std::stop_token& stop) {
      while (!stop.stop_requested()) Meet(3);
    });
    for (int i = 0; i < 20; ++i) InChild("4", [] { Meet(4); });
    busy = {};
    Meet(3);
  });
}

}  // namespace
}  // namespace tine::internal
