// Runs a TorchScript file over a folder of .npy files. Copy it as the start of
// a job of your own. docs/torch.md is its manual.

#include <cstddef>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include "ATen/Context.h"
#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "tine/examples/jobs/gpu_keepers/keepers.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/flags.h"
#include "tine/serialization/adapters/torch.h"
#include "tine/tine.h"
#include "torch/csrc/jit/serialization/import.h"

ABSL_FLAG(std::string, model, "", "A file that torch.jit.save wrote.");
ABSL_FLAG(std::string, device, "cpu",
          "cpu, or cuda to spread the workers over all visible GPUs.");

namespace {

// Set once, in the forkserver. Its workers inherit the weights' pages.
torch::jit::Module* model = nullptr;

absl::Status Preload(const std::filesystem::path& path) try {
  model = new torch::jit::Module(torch::jit::load(path.string(), at::kCPU));
  model->eval();
  return absl::OkStatus();
} catch (const c10::Error& error) {
  return absl::InvalidArgumentError(
      std::string("--model must be a file that torch.jit.save wrote: ") +
      error.what_without_backtrace());
}

// In a GPU's keeper. Buffers are left out, since forward() may write to them.
absl::StatusOr<tine::TorchWeights> CopyParameters(int gpu) {
  tine::TorchWeights parameters;
  for (const auto& [name, parameter] : model->named_parameters()) {
    parameters.emplace(name, parameter);
  }
  return tine::CopyWeightsToGpu(parameters, gpu);
}

// In each worker, since CUDA must not start before a fork.
absl::StatusOr<at::Device> Setup(
    const gpu_keepers::Addresses<tine::TorchWeights>& keepers) {
  const auto gpu = tine::ThisWorker().gpu;
  if (!gpu) return at::Device(at::kCPU);
  if (!keepers.empty()) {
    TINE_ASSIGN_OR_RETURN(const auto shared, gpu_keepers::Borrow(keepers));
    for (const auto& [name, parameter] : model->named_parameters()) {
      parameter.set_data(shared.at(name));
    }
  }
  const at::Device device(at::kCUDA, static_cast<at::DeviceIndex>(*gpu));
  model->to(device);  // Copies only what is not there yet.
  return device;
}

// A file is one sample, run as a batch of one, so shapes may differ from file
// to file. If forward() needs several tensors, the file holds them stacked.
absl::StatusOr<tine::Tensor> Forward(const at::Tensor& sample) try {
  const torch::jit::Method forward = model->get_method("forward");
  size_t needed = 0;  // With `self`.
  for (const auto& argument : forward.function().getSchema().arguments()) {
    needed += argument.default_value() ? 0 : 1;
  }
  const auto parts = needed > 2 ? sample.unbind() : std::vector{sample};
  std::vector<at::IValue> arguments;
  arguments.reserve(parts.size());
  for (const auto& part : parts) arguments.emplace_back(part.unsqueeze(0));
  const at::IValue all = forward(arguments);
  const at::IValue first = all.isTuple()  ? all.toTupleRef().elements().at(0)
                           : all.isList() ? all.toList().get(0)
                           : all.isGenericDict()
                               ? all.toGenericDict().begin()->value()
                               : all;
  // A copy, since a model may write its next result over this one.
  return tine::FromTorch(first.toTensor().squeeze(0).cpu().clone());
} catch (const c10::Error& error) {
  return absl::InvalidArgumentError(error.what_without_backtrace());
} catch (const std::runtime_error& error) {
  // The interpreter's traceback, whose last line is the cause.
  const auto text = absl::StripTrailingAsciiWhitespace(error.what());
  return absl::InvalidArgumentError(text.substr(text.rfind('\n') + 1));
}

// Any other exception, or a crash, also fails only the file that caused it.
std::vector<absl::StatusOr<tine::Tensor>> Predict(
    at::Device& device, const std::vector<tine::Tensor>& samples) {
  const c10::InferenceMode inference;
  std::vector<absl::StatusOr<tine::Tensor>> results;
  for (const tine::Tensor& sample : samples) {
    const absl::StatusOr<at::Tensor> input = tine::ToTorch(sample);
    results.push_back(input.ok() ? Forward(input->to(device)) : input.status());
  }
  return results;
}

absl::StatusOr<tine::BatchReport> Run() {
  const std::filesystem::path path = tine::UserPath(absl::GetFlag(FLAGS_model));
  const std::string device = absl::GetFlag(FLAGS_device);
  if (path.empty() || (device != "cpu" && device != "cuda")) {
    return absl::InvalidArgumentError("Give --model, and --device=cpu or cuda");
  }
  TINE_ASSIGN_OR_RETURN(
      const tine::ForkServer server,
      tine::LaunchForkServer(tine::ContextFromFlags(), &Preload, path));

  tine::BatchOptions options = tine::BatchOptionsFromFlags();
  options.model_files = {path};
  // Only now, since counting the GPUs starts CUDA.
  if (device == "cuda") {
    if (!at::hasCUDA()) {
      return absl::UnavailableError(
          "This libtorch has no CUDA, or sees no GPU. Pass --device=cpu");
    }
    for (size_t gpu = 0; gpu < at::getNumGPUs(); ++gpu) {
      options.pool.gpus.push_back(static_cast<int>(gpu));
    }
  }
  TINE_ASSIGN_OR_RETURN(
      const auto keepers,
      gpu_keepers::Launch<tine::TorchWeights, &CopyParameters>(
          server.context(), gpu_keepers::CountFor(options.pool)));
  return tine::RunBatchJob(server.context(), options, &Predict, &Setup,
                           keepers.addresses);
}

}  // namespace

int main(int argc, char** argv) {
  tine::ParseBatchFlags(
      argc, argv,
      "Runs a TorchScript model over .npy files.\n\n"
      "  torchscript_batch --model=FILE --inputs=DIR --output=DIR");
  tine::Init(argc, argv, {.start_forkserver = false});
  return tine::PrintBatchReport(Run());
}
