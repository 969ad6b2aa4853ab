// Pools that must share: the cores among more workers than there are, and the
// parent with another pool that is busy.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <ctime>
#include <ranges>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "tine/tests/bench/cpu_time.h"
#include "tine/tests/bench/job.h"
#include "tine/tests/bench/ready_pool.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

constexpr int kManyWorkers = 8;

// By CPU time, so that a task that loses its core still has its work to do.
int WorkFor50Microseconds(int value) {
  const double end = Microseconds(CLOCK_THREAD_CPUTIME_ID) + 50;
  while (Microseconds(CLOCK_THREAD_CPUTIME_ID) < end) {
  }
  return value;
}

// In this and the next, the argument is the number of workers.
void MapTasks(benchmark::State& state, int (*task)(int), int count) {
  const Watchdog watchdog;
  Pool<> pool = ReadyPool(static_cast<int>(state.range()));
  const auto map = [&] {
    int next = 0;
    for (auto& result : pool.Map(task, std::views::iota(0, count))) {
      Check(result.value() == next++, "map");
    }
    Check(next == count, "map");
  };
  map();
  for (auto _ : state) map();
}
TINE_JOB("tine/crowded_tiny_map", MapTasks, &Identity, 10'000)
    ->Arg(kWorkers)
    ->Arg(kManyWorkers);
TINE_JOB("tine/crowded_short_map", MapTasks, &WorkFor50Microseconds, 2000)
    ->Arg(kWorkers)
    ->Arg(kManyWorkers);

// Each of eight threads waits for one tiny task at a time.
void Callers(benchmark::State& state) {
  const Watchdog watchdog;
  Pool<> pool = ReadyPool(static_cast<int>(state.range()));
  const auto call = [&] {
    for (int i = 0; i < 500; ++i) {
      Check(pool.Submit(&Identity, i).Get().value() == i, "round trip");
    }
  };
  call();
  for (auto _ : state) {
    std::vector<std::jthread> threads(kManyWorkers);
    for (std::jthread& thread : threads) thread = std::jthread(call);
  }
}
TINE_JOB("tine/crowded_callers", Callers)->Arg(kWorkers)->Arg(kManyWorkers);

// The longest call of `pool.size()`, in µs, while another thread does `work`.
double WorstSize(const Pool<>& pool, absl::FunctionRef<void()> work) {
  std::atomic<bool> done = false;
  const std::jthread other([&] {
    work();
    done = true;
  });
  double worst = 0;
  while (!done) {
    absl::SleepFor(absl::Microseconds(100));
    const double start = Microseconds(CLOCK_MONOTONIC);
    Check(pool.size() == 1, "size");
    worst = std::max(worst, Microseconds(CLOCK_MONOTONIC) - start);
  }
  return worst;
}

// A string travels in the message's body and a tensor beside it, so both are
// sent. The usual worst is that beside tiny tasks, for as long.
void SizeBesideSend(benchmark::State& state) {
  const Watchdog watchdog;
  constexpr size_t kBytes = 200 * kMiB;
  const Pool<> idle = ReadyPool(1);
  Pool<> busy = ReadyPool(1);
  const std::string text(kBytes, 'x');
  Tensor tensor = Tensor::Empty({kBytes / sizeof(float)}).value();
  std::ranges::fill(tensor.values<float>().value(), 1.0F);
  const auto count_text = [](const std::string& s) { return s.size(); };
  const auto count_tensor = [](const Tensor& t) { return t.nbytes(); };
  for (auto _ : state) {
    const absl::Time start = absl::Now();
    state.counters["worst_us"] = WorstSize(idle, [&] {
      Check(busy.Submit(count_text, text).Get().value() == kBytes &&
                busy.Submit(count_tensor, tensor).Get().value() == kBytes,
            "send");
    });
    const absl::Time end = absl::Now() + (absl::Now() - start);
    state.counters["usual_worst_us"] = WorstSize(idle, [&] {
      while (absl::Now() < end) {
        Check(busy.Submit(&Identity, 7).Get().value() == 7, "round trip");
      }
    });
  }
  ReleaseIdleMemory();
}
TINE_JOB("tine/size_beside_send", SizeBesideSend)->Iterations(1);

}  // namespace
}  // namespace tine::bench
