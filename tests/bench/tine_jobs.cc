// The jobs of floor_jobs.cc and peers.py, done by tine. Those with an argument
// run at the usual size and at ten times it.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "tine/tests/bench/cpu_time.h"
#include "tine/tests/bench/job.h"
#include "tine/tests/bench/ready_pool.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

Tensor Ones(Dims shape, TensorOptions options = {}) {
  Tensor tensor = Tensor::Empty(shape, options).value();
  std::ranges::fill(tensor.values<float>().value(), 1.0F);
  return tensor;
}

void LaunchAndJoin(benchmark::State& state, StartMethod method) {
  const Context context{method};
  for (auto _ : state) {
    Check(Launch(context, &Identity, 7)->Join().value() == 7, "launch");
  }
}
TINE_JOB("tine/launch_fork", LaunchAndJoin, StartMethod::kFork);
TINE_JOB("tine/launch_spawn", LaunchAndJoin, StartMethod::kSpawn);
TINE_JOB("tine/launch_forkserver", LaunchAndJoin, StartMethod::kForkServer);

void RoundTrip(benchmark::State& state) {
  Pool<> pool = ReadyPool(kWorkers);
  int sent = 0;
  for (auto _ : state) {
    ++sent;
    Check(pool.Submit(&Identity, sent).Get().value() == sent, "round trip");
  }
}
TINE_JOB("tine/round_trip", RoundTrip);

void TinyTasks(benchmark::State& state) {
  Pool<> pool = ReadyPool(kWorkers);
  const auto count = static_cast<int>(state.range());
  const auto map = [&] {
    int next = 0;
    for (auto& result : pool.Map(&Identity, std::views::iota(0, count))) {
      Check(result.value() == next++, "map");
    }
    Check(next == count, "map");
  };
  map();
  for (auto _ : state) map();
}
TINE_JOB("tine/tiny_tasks", TinyTasks)->Arg(10'000)->Arg(100'000);

// Sums the first element of every `step` bytes of each tensor.
int Sample(const std::vector<Tensor>& tensors, size_t step) {
  float sum = 0;
  for (const Tensor& tensor : tensors) {
    const absl::Span<const float> values = tensor.values<const float>().value();
    for (size_t i = 0; i < values.size(); i += step / sizeof(float)) {
      sum += values[i];
    }
  }
  return static_cast<int>(sum);
}

// Each message is made and freed off the clock, as in peers.py.
void Send(benchmark::State& state,
          absl::FunctionRef<std::vector<Tensor>()> make, size_t step) {
  Pool<> pool = ReadyPool(1);
  std::vector<Tensor> tensors = make();
  const int expected = Sample(tensors, step);
  const auto send = [&] {
    Check(pool.Submit(&Sample, tensors, step).Get().value() == expected,
          "send");
  };
  send();
  tensors = make();
  send();
  for (auto _ : state) {
    state.PauseTiming();
    tensors.clear();
    tensors = make();
    state.ResumeTiming();
    send();
  }
  // Kept buffers would slow the forks of other jobs.
  ReleaseIdleMemory();
}

std::vector<Tensor> NewShared() {
  return {Ones({16 * kMiB}, {.shared = true})};
}

// The count is fixed, since making a tensor takes far longer than sending it.
void SendNewShared(benchmark::State& state) {
  Send(state, NewShared, 64 * kMiB);
}
TINE_JOB("tine/new_shared_tensor", SendNewShared)->Iterations(3);

void SendSharedAgain(benchmark::State& state) {
  const std::vector<Tensor> tensors = NewShared();
  Send(state, [&] { return std::vector(tensors); }, 64 * kMiB);
}
TINE_JOB("tine/shared_tensor", SendSharedAgain);

void SendPrivate(benchmark::State& state) {
  Send(state, [] { return std::vector{Ones({4 * kMiB})}; }, kPage);
}
TINE_JOB("tine/private_tensor", SendPrivate)->Iterations(10);

void SendSmall(benchmark::State& state) {
  const auto make = [&] {
    std::vector<Tensor> tensors(state.range());
    std::ranges::generate(tensors, [] { return Ones({256}); });
    return tensors;
  };
  Send(state, make, kPage);
}
TINE_JOB("tine/small_tensors", SendSmall)->Arg(200)->Arg(2000);

struct Images {
  size_t size() const { return 2048; }
  Tensor Get(size_t /*index*/) const { return image; }

  Tensor image;
  static constexpr auto kTineFields = std::tuple(&Images::image);
};

void Load(benchmark::State& state) {
  const Images images{Ones({3, 224, 224})};
  auto loader = LaunchLoader({StartMethod::kForkServer},
                             {.workers = kWorkers, .batch_size = 32}, images)
                    .value();
  const auto epoch = [&] {
    size_t count = 0;
    for (auto& batch : loader.Epoch(0)) {
      count += Sample({batch.value()}, images.image.nbytes());
    }
    Check(count == images.size(), "load");
  };
  epoch();
  for (auto _ : state) epoch();
  ReleaseIdleMemory();
}
TINE_JOB("tine/loader", Load);

// All are alive at once.
void Children(benchmark::State& state) {
  for (auto _ : state) {
    std::vector<Process<void>> children;
    children.reserve(state.range());
    for (int64_t i = 0; i < state.range(); ++i) {
      children.push_back(Launch({StartMethod::kForkServer}, [] {
                           absl::SleepFor(absl::Hours(1));
                         }).value());
    }
    for (Process<void>& child : children) {
      Check(!child.done() && child.Stop().ok(), "stop a child");
    }
  }
}
TINE_JOB("tine/children", Children)->Arg(20)->Arg(200);

void LaunchFromLargeParent(benchmark::State& state) {
  const size_t bytes = state.range() * kMiB;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  Check(memory != MAP_FAILED, "mmap");
  LaunchAndJoin(state, StartMethod::kForkServer);
  munmap(memory, bytes);
}
TINE_JOB("tine/parent_mib", LaunchFromLargeParent)->Arg(100)->Arg(1000);

void IdlePool(benchmark::State& state) {
  Pool<> pool = ReadyPool(kWorkers);
  for (auto& result : pool.Map(&Identity, std::views::iota(0, 1000))) {
    Check(result.ok(), "map");
  }
  std::vector<pid_t> pids = pool.worker_pids();
  pids.push_back(getpid());
  absl::SleepFor(absl::Milliseconds(20));
  const double before = CpuMicroseconds(pids);
  for (auto _ : state) absl::SleepFor(absl::Milliseconds(200));
  state.counters["cpu_us"] = CpuMicroseconds(pids) - before;
}
TINE_JOB("tine/idle_pool", IdlePool)->Iterations(1);

}  // namespace
}  // namespace tine::bench
