// What the benchmarks have in common. compare.py knows them by their names.

#ifndef TINE_TESTS_BENCH_JOB_H_
#define TINE_TESTS_BENCH_JOB_H_

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "benchmark/benchmark.h"

// A benchmark whose work is partly in other processes, so timed by the clock.
#define TINE_JOB(name, ...)                                                   \
  [[maybe_unused]] const auto* const BENCHMARK_PRIVATE_NAME(job) =            \
      benchmark::RegisterBenchmark(name, __VA_ARGS__) -> UseRealTime()->Unit( \
          benchmark::kMicrosecond)

namespace tine::bench {

inline constexpr int kWorkers = 2;
inline constexpr size_t kMiB = 1 << 20;
inline constexpr size_t kPage = 4096;

// A wrong result ends the run, so that no figure stands for it.
inline void Check(bool ok, const char* what) {
  if (ok) return;
  std::fprintf(stderr, "The benchmark failed: %s\n", what);
  std::_Exit(1);
}

// Ends the program if a job takes over a minute. Its waits then need no
// timeouts, which some of the peers lack and which would be on the clock.
class Watchdog {
 public:
  Watchdog() { alarm(60); }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { alarm(0); }
};

}  // namespace tine::bench

#endif  // TINE_TESTS_BENCH_JOB_H_
