// What Pool::Batched gains, and what it costs, with a model that takes 5 ms a
// call whatever the batch. docs/performance.md has the figures.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/tine.h"

namespace {

constexpr int kThreads = 64;
constexpr absl::Duration kMaxWait = absl::Milliseconds(2);

std::vector<int> Model(std::vector<int> items) {
  absl::SleepFor(absl::Milliseconds(5));
  return items;
}

// Sends one item, and gives the answer.
using Ask = absl::FunctionRef<int(int)>;

void AskAndCheck(Ask ask, int item) {
  if (ask(item) != item) std::abort();
}

double ItemsPerSecond(Ask ask, int items_each) {
  const absl::Time start = absl::Now();
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([=] {
      for (int i = 0; i < items_each; ++i) {
        AskAndCheck(ask, thread * items_each + i);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return kThreads * items_each / absl::ToDoubleSeconds(absl::Now() - start);
}

double MedianMilliseconds(Ask ask) {
  std::vector<double> times;
  for (int i = 0; i < 101; ++i) {
    const absl::Time start = absl::Now();
    AskAndCheck(ask, i);
    times.push_back(absl::ToDoubleMilliseconds(absl::Now() - start));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  auto pool = tine::LaunchPool(tine::Context(), {.workers = 1}).value();
  if (!pool.WaitUntilReady().ok()) return 1;
  const auto model =
      pool.Batched(&Model, {.max_batch = 16, .max_wait = kMaxWait});
  const auto single = [&](int item) {
    return pool.Submit(&Model, std::vector{item}).Get().value().at(0);
  };
  const auto batched = [&](int item) {
    return model.Submit(item).Get().value();
  };

  const double single_rate = ItemsPerSecond(single, 4);
  const double batched_rate = ItemsPerSecond(batched, 64);
  std::printf("%d threads: %.0f items/s unbatched, %.0f batched, %.1f times\n",
              kThreads, single_rate, batched_rate, batched_rate / single_rate);
  const double call = MedianMilliseconds(single);
  const double lone = MedianMilliseconds(batched);
  std::printf(
      "A lone item: %.2f ms unbatched, %.2f batched, %.2f of max_wait and one "
      "call\n",
      call, lone, lone / (call + absl::ToDoubleMilliseconds(kMaxWait)));
}
