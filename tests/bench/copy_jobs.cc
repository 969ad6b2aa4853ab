// Counts how often a private tensor is copied on its way to one of many
// workers, at the usual `ulimit -n` of 1,024.

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

#include "tine/tests/bench/job.h"
#include "tine/tests/bench/ready_pool.h"
#include "tine/tests/support/copy_counter.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

constexpr int kManyWorkers = 64;
// As many as a map keeps in flight.
constexpr int kAtOnce = 4 * kManyWorkers;
constexpr int kRounds = 3;
constexpr double kBytes = 4 * kMiB;

// Gives the bytes that this worker has copied since its last task. The gate
// opens with the last tensor: quick tasks would leave most workers unused.
int64_t CheckTensor(const Tensor& tensor, const Event& gate) {
  static int64_t reported = 0;
  Check(gate.Wait().ok(), "wait at the gate");
  const absl::Span<const float> values = tensor.values<const float>().value();
  Check(values.size() == kMiB && values.front() == 1 && values.back() == 1,
        "the tensor");
  const int64_t before = std::exchange(reported, test::CopiedBytes());
  return reported - before;
}

// This and the next give the bytes that the workers copied.
int64_t SubmitAll(Pool<>& pool, const Tensor& tensor, const Event& gate) {
  std::vector<Future<int64_t>> futures;
  futures.reserve(kAtOnce);
  for (int i = 0; i < kAtOnce; ++i) {
    futures.push_back(pool.Submit(&CheckTensor, tensor, gate));
  }
  Check(gate.Set().ok(), "open the gate");
  int64_t copied = 0;
  for (Future<int64_t>& future : futures) copied += future.Get().value();
  return copied;
}

int64_t MapAll(Pool<>& pool, const Tensor& tensor, const Event& gate) {
  const auto item = [&](int index) {
    if (index == kAtOnce - 1) Check(gate.Set().ok(), "open the gate");
    return Tensor(tensor);
  };
  auto tensors = std::views::iota(0, kAtOnce) | std::views::transform(item);
  int64_t copied = 0;
  for (auto& bytes : pool.Map(&CheckTensor, tensors, gate)) {
    copied += bytes.value();
  }
  return copied;
}

void Copies(benchmark::State& state,
            int64_t (*send)(Pool<>&, const Tensor&, const Event&)) {
  const Watchdog watchdog;
  rlimit limit{};
  Check(getrlimit(RLIMIT_NOFILE, &limit) == 0, "getrlimit");
  limit.rlim_cur = 1024;
  Check(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
  Pool<> pool = ReadyPool(kManyWorkers);
  Tensor tensor = Tensor::Empty({kMiB}).value();
  std::ranges::fill(tensor.values<float>().value(), 1.0F);
  const int64_t reserved = test::ReservedBytes();
  int64_t copied = -test::CopiedBytes();
  for (auto _ : state) copied += send(pool, tensor, MakeEvent().value());
  copied += test::CopiedBytes();
  const double copies =
      static_cast<double>(copied) / (kBytes * kAtOnce * kRounds);
  Check(copies >= 1, "a copy went uncounted");
  state.counters["copies"] = copies;
  state.counters["buffers"] =
      static_cast<double>(test::ReservedBytes() - reserved) / kBytes;
  ReleaseIdleMemory();
}
TINE_JOB("tine/copies/Submit", Copies, &SubmitAll)->Iterations(kRounds);
TINE_JOB("tine/copies/Map", Copies, &MapAll)->Iterations(kRounds);

}  // namespace
}  // namespace tine::bench
