// Shows that many processes hold one copy of a frozen model. Under each start
// method, 100 workers run a forward pass over the same 100 MiB of weights, and
// their proportional set sizes (PSS) are summed while all are alive. PSS
// divides each page among the processes that map it, so the sum counts it once.

#include <sys/types.h>

#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tine/kernels/sru.h"
#include "tine/tine.h"

ABSL_FLAG(int, processes, 100, "How many processes share the model.");
ABSL_FLAG(std::optional<tine::StartMethod>, start_method, std::nullopt,
          "fork, spawn or forkserver. By default, each in turn.");

namespace {

using Shapes = std::map<std::string, std::vector<int64_t>>;
using Tensors = std::map<std::string, tine::Tensor>;

constexpr int64_t kWidth = 1024;
constexpr double kMebibyte = 1 << 20;

// 4 MiB, and eight layers of 12.
Shapes ModelShapes() {
  Shapes shapes = {{"input_to_hidden.weight", {kWidth, kWidth}}};
  for (int layer = 0; layer < 8; ++layer) {
    const std::string prefix = absl::StrCat("rnn_lst.", layer, ".");
    shapes[prefix + "weight"] = {kWidth, 3 * kWidth};
    shapes[prefix + "weight_c"] = {2 * kWidth};
    shapes[prefix + "bias"] = {2 * kWidth};
    shapes[prefix + "scale_x"] = {1};
  }
  return shapes;
}

// Only the frozen copy outlives this call.
absl::StatusOr<Tensors> FrozenRandomTensors(const Shapes& shapes) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<float> uniform(-0.05F, 0.05F);
  Tensors tensors;
  for (const auto& [name, shape] : shapes) {
    TINE_ASSIGN_OR_RETURN(const tine::Tensor tensor,
                          tine::Tensor::Empty(shape));
    const auto values = *tensor.values<float>();
    for (float& value : values) value = uniform(random);
    tensors[name] = tensor;
  }
  return tine::Freeze(tensors);
}

absl::StatusOr<std::vector<float>> Forward(const tine::SruModel& model,
                                           const tine::Tensor& input) {
  const absl::StatusOr<tine::SruResult> result = tine::SruForward(model, input);
  tine::ReleaseSruScratch();
  if (!result.ok()) return result.status();
  return result->output.ToVector<float>();
}

absl::StatusOr<double> PssMebibytes(pid_t pid) {
  const std::string path = absl::StrCat("/proc/", pid, "/smaps_rollup");
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    double kibibytes = 0;
    if (word == "Pss:" && file >> kibibytes) return kibibytes / 1024;
  }
  return absl::UnavailableError("Cannot read Pss from " + path);
}

absl::StatusOr<double> SummedPss(tine::StartMethod method, int processes,
                                 const tine::SruModel& model,
                                 const tine::Tensor& input) {
  // Each worker keeps the model as its state, so its pages stay counted.
  TINE_ASSIGN_OR_RETURN(
      auto pool, tine::LaunchPool(
                     {.start_method = method}, {.workers = processes},
                     [](tine::SruModel frozen) { return frozen; }, model));
  std::vector<tine::Future<std::vector<float>>> outputs;
  outputs.reserve(processes);
  for (int i = 0; i < processes; ++i) {
    outputs.push_back(pool.Submit({.worker = i}, &Forward, input));
  }
  for (const tine::Future<std::vector<float>>& future : outputs) {
    const absl::StatusOr<std::vector<float>> output = future.Get();
    if (!output.ok()) return output.status();
    if (output != outputs.front().Get()) {
      return absl::InternalError("Two workers got different outputs");
    }
  }
  double sum = 0;
  for (const pid_t pid : pool.worker_pids()) {
    TINE_ASSIGN_OR_RETURN(const double size, PssMebibytes(pid));
    sum += size;
  }
  return sum;
}

absl::Status Run() {
  const int processes = absl::GetFlag(FLAGS_processes);
  if (processes < 1) {
    return absl::InvalidArgumentError("--processes must be 1 or more");
  }
  TINE_ASSIGN_OR_RETURN(const Tensors weights,
                        FrozenRandomTensors(ModelShapes()));
  TINE_ASSIGN_OR_RETURN(const auto model,
                        tine::SruModel::FromStateDict(weights));
  TINE_ASSIGN_OR_RETURN(const auto inputs,
                        FrozenRandomTensors({{"input", {2, 1, kWidth}}}));

  double model_size = 0;
  for (const auto& [name, tensor] : weights) {
    model_size += static_cast<double>(tensor.nbytes()) / kMebibyte;
  }
  absl::PrintF("%d processes, one model of %.1f MiB\n", processes, model_size);
  const std::optional<tine::StartMethod> only =
      absl::GetFlag(FLAGS_start_method);
  using enum tine::StartMethod;
  for (const tine::StartMethod method : {kFork, kSpawn, kForkServer}) {
    if (only && method != *only) continue;
    TINE_ASSIGN_OR_RETURN(const double sum, SummedPss(method, processes, model,
                                                      inputs.at("input")));
    absl::PrintF("%-10s  summed PSS %6.1f MiB: the model and %.2f MiB each\n",
                 AbslUnparseFlag(method), sum, (sum - model_size) / processes);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "Prints the memory that many processes take to share one model.");
  absl::ParseCommandLine(argc, argv);
  tine::Init(argc, argv);
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << "Error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
