// Two ways for five workers to run one model on a GPU, and the GPU memory that
// each takes: every worker moves the CPU's model there, or the parent moves it
// once and sends that.
//
//   tools/bazel run //examples:shared_gpu_model

#include <cstdint>
#include <iostream>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/kernels/sru.h"
#include "tine/tine.h"

ABSL_FLAG(int, layers, 8, "The model's layers, of 12 MiB each.");
ABSL_FLAG(std::optional<tine::StartMethod>, start_method, std::nullopt,
          "fork, spawn or forkserver.");

namespace {

using tine::SruModel;
using tine::Tensor;
using Workers = tine::Pool<SruModel>;

constexpr int kWorkers = 5;
constexpr int64_t kWidth = 1024;
constexpr tine::Device kGpu = tine::Device::Cuda(0);
constexpr double kMebibyte = 1 << 20;

struct Job {
  SruModel model;
  Tensor input;
  double model_bytes = 0;
};

absl::StatusOr<Job> RandomJob(int layers) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<float> uniform(-0.05F, 0.05F);
  absl::Status status;
  const auto make = [&](tine::Dims shape) {
    const absl::StatusOr<Tensor> tensor = Tensor::Empty(shape);
    status.Update(tensor.status());
    if (!tensor.ok()) return Tensor();
    const auto values = *tensor->values<float>();
    for (float& value : values) value = uniform(random);
    return *tensor;
  };
  Job job{.model = {}, .input = make({1, 1, kWidth})};
  for (int i = 0; i < layers && status.ok(); ++i) {
    job.model.layers.push_back({.weight = make({kWidth, 3 * kWidth}),
                                .weight_c = make({2 * kWidth}),
                                .bias = make({2 * kWidth}),
                                .scale_x = make({1})});
    job.model_bytes += sizeof(float) * (3 * kWidth * kWidth + 4 * kWidth + 1);
  }
  if (!status.ok()) return status;
  TINE_ASSIGN_OR_RETURN(job.model, tine::Freeze(job.model));
  return job;
}

// Both ways run this. `To` copies nothing if the model is there already.
absl::StatusOr<std::vector<float>> KeepAndRun(SruModel& kept,
                                              const SruModel& model,
                                              const Tensor& input) {
  TINE_ASSIGN_OR_RETURN(kept, model.To(kGpu));
  TINE_ASSIGN_OR_RETURN(const tine::SruResult result,
                        tine::SruForward(kept, input));
  return result.output.ToVector<float>();
}

// With nothing held only for reuse. The workers first drop their models if
// `forget` is set.
absl::StatusOr<double> FreeBytesNow(Workers& workers, bool forget) {
  const auto tidy = [](SruModel& kept, bool drop) {
    if (drop) kept = {};
    tine::cuda::ReleaseIdleMemory();
  };
  for (int i = 0; i < kWorkers; ++i) {
    TINE_RETURN_IF_ERROR(workers.Submit({.worker = i}, tidy, forget).Get());
  }
  tine::cuda::ReleaseIdleMemory();
  TINE_ASSIGN_OR_RETURN(const auto memory,
                        tine::cuda::GetMemoryInfo(kGpu.index()));
  return static_cast<double>(memory.free_bytes);
}

// The driver may take a moment to count memory that was freed, so this waits
// for two readings that agree.
absl::StatusOr<double> FreeBytes(Workers& workers, bool forget) {
  absl::StatusOr<double> last = FreeBytesNow(workers, forget);
  for (int i = 0; i < 100 && last.ok(); ++i) {
    absl::SleepFor(absl::Milliseconds(100));
    absl::StatusOr<double> now = FreeBytesNow(workers, forget);
    if (now == last) return now;
    last = now;
  }
  if (!last.ok()) return last;
  return absl::UnavailableError(
      "The GPU's free memory keeps changing. Use a GPU that nothing else does");
}

// Gives the bytes that come back when all have dropped the model, which leaves
// out each process's context. Checks every output against the first ever.
absl::StatusOr<double> BytesHeld(Workers& workers, const Job& job,
                                 tine::Device send_from,
                                 std::vector<float>& expected) {
  absl::StatusOr<SruModel> model = job.model.To(send_from);
  if (!model.ok()) return model.status();
  for (int i = 0; i < kWorkers; ++i) {
    TINE_ASSIGN_OR_RETURN(
        const std::vector<float> output,
        workers.Submit({.worker = i}, &KeepAndRun, *model, job.input).Get());
    if (expected.empty()) expected = output;
    if (output != expected) {
      return absl::InternalError("Two workers got different outputs");
    }
  }
  TINE_ASSIGN_OR_RETURN(const double with,
                        FreeBytes(workers, /*forget=*/false));
  model = SruModel();
  TINE_ASSIGN_OR_RETURN(const double without,
                        FreeBytes(workers, /*forget=*/true));
  return without - with;
}

absl::Status Run() {
  const int layers = absl::GetFlag(FLAGS_layers);
  if (layers < 1 || layers > 1000) {
    return absl::InvalidArgumentError("--layers must be from 1 to 1000");
  }
  if (const auto gpus = tine::cuda::DeviceCount(); !gpus.ok()) {
    return absl::Status(gpus.status().code(),
                        absl::StrFormat("shared_gpu_model needs a GPU. %s",
                                        gpus.status().message()));
  }
  TINE_ASSIGN_OR_RETURN(const Job job, RandomJob(layers));

  // Before this process starts CUDA, so that fork works too.
  TINE_ASSIGN_OR_RETURN(
      Workers workers,
      tine::LaunchPool({absl::GetFlag(FLAGS_start_method)
                            .value_or(tine::DefaultStartMethod())},
                       {.workers = kWorkers, .gpus = {kGpu.index()}},
                       [] { return SruModel(); }));

  absl::PrintF("%d workers, one model of %.1f MiB\n", kWorkers,
               job.model_bytes / kMebibyte);
  std::vector<float> expected;
  for (const tine::Device from : {tine::Device::Cpu(), kGpu}) {
    TINE_ASSIGN_OR_RETURN(const double bytes,
                          BytesHeld(workers, job, from, expected));
    absl::PrintF("%s: %.2f copies on the GPU, %.1f MiB\n",
                 from.is_cpu() ? "Each moves it" : "All share it",
                 bytes / job.model_bytes, bytes / kMebibyte);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "Prints the GPU memory that five workers take, with and without sharing "
      "their model.");
  absl::ParseCommandLine(argc, argv);
  tine::Init(argc, argv);
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << "Error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
