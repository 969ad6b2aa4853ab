// Runs an SRU network over many sequences, in worker processes that share one
// copy of its weights. docs/batch.md is its manual.

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tine/examples/digits/digits.h"
#include "tine/examples/jobs/batch_inference/digits.h"
#include "tine/examples/jobs/batch_inference/gpus.h"
#include "tine/examples/jobs/batch_inference/model.h"
#include "tine/kernels/sru.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/flags.h"
#include "tine/tine.h"

namespace {

// The switches that the command line sets, even to their defaults.
std::set<std::string>& GivenSwitches() {
  static auto* const names = new std::set<std::string>();
  return *names;
}

}  // namespace

ABSL_FLAG(std::string, model, "",
          "The state_dict() of an sru.SRU as safetensors, perhaps with "
          "head.weight and head.bias. By default, the digits model.");
ABSL_FLAG(std::string, device, "cpu",
          "cpu, or cuda to spread the workers over all visible GPUs.");

#define SRU_SWITCH(name, default_value)                                  \
  ABSL_FLAG(bool, name, default_value,                                   \
            "As given to sru.SRU. Overrides the model file's metadata.") \
      .OnUpdate([] { GivenSwitches().insert(#name); })
SRU_SWITCH(bidirectional, false);
SRU_SWITCH(use_tanh, false);
SRU_SWITCH(normalize_after, false);
SRU_SWITCH(has_skip_term, true);

namespace batch_inference {
namespace {

constexpr char kUsage[] = R"(Runs an SRU network over many sequences.

  batch_inference --model=FILE --inputs=PATH --output=DIR

PATH is an .npy, .npz or safetensors file, or a folder of them. Each array is one
sequence, [length, features], or several, [N, length, features]. a.npy, or the
tensor a, gives DIR/a.npy. The same command resumes. With no flags, it classifies
some embedded handwritten digits.

Exits with 0 if all went well, 1 after an error, 2 if some inputs failed, and 128
plus the signal after SIGTERM or Ctrl-C.)";

using Texts = std::map<std::string, std::string>;

// Prints each choice and where it came from, and adds it to `settings`.
absl::StatusOr<tine::SruOptions> ChooseOptions(const Texts& metadata,
                                               Texts& settings) {
  tine::SruOptions options{
      .bidirectional = absl::GetFlag(FLAGS_bidirectional),
      .use_tanh = absl::GetFlag(FLAGS_use_tanh),
      .normalize_after = absl::GetFlag(FLAGS_normalize_after),
      .has_skip_term = absl::GetFlag(FLAGS_has_skip_term)};
  const std::pair<std::string, bool*> switches[] = {
      {"bidirectional", &options.bidirectional},
      {"use_tanh", &options.use_tanh},
      {"normalize_after", &options.normalize_after},
      {"has_skip_term", &options.has_skip_term}};
  std::string line = "Options:";
  for (const auto& [name, value] : switches) {
    const char* source = "assumed";
    if (GivenSwitches().contains(name)) {
      source = "flag";
    } else if (metadata.contains(name)) {
      source = "metadata";
      const std::string text = absl::AsciiStrToLower(metadata.at(name));
      if (text != "true" && text != "false") {
        return absl::InvalidArgumentError(
            absl::StrCat("The model's metadata gives ", name, " as \"",
                         absl::CHexEscape(metadata.at(name)), "\". Pass --",
                         name, "=true or --", name, "=false"));
      }
      *value = text == "true";
    }
    settings[name] = *value ? "true" : "false";
    absl::StrAppend(&line, " ", name, "=", settings[name], " (", source, ")");
  }
  std::cout << line << '\n' << std::flush;
  return options;
}

// Also tells `options` what the results depend on.
absl::StatusOr<Model> LoadModel(const std::filesystem::path& path,
                                tine::BatchOptions& options) {
  if (path.empty()) std::cout << "Model: the embedded one, for digits\n";
  TINE_ASSIGN_OR_RETURN(tine::TensorFile file,
                        path.empty()
                            ? tine::ParseSafetensors(digits::ModelBytes())
                            : tine::ReadSafetensors(path));
  for (const auto& [key, type] : file.metadata) {
    if (!key.starts_with(tine::kUnreadTensorPrefix)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "The model's tensor ",
        absl::CHexEscape(key.substr(tine::kUnreadTensorPrefix.size())), " is ",
        absl::CHexEscape(type), ". Save it as floating-point"));
  }
  TINE_ASSIGN_OR_RETURN(const tine::SruOptions chosen,
                        ChooseOptions(file.metadata, options.settings));
  TINE_ASSIGN_OR_RETURN(const std::string prefix,
                        DropWrapperPrefix(file.tensors));
  if (!prefix.empty()) {
    std::cout << "Model: dropped the prefix \"" << absl::CHexEscape(prefix)
              << "\" from the tensors' names\n"
              << std::flush;
  }
  TINE_ASSIGN_OR_RETURN(const StateDict weights,
                        FreezeAsFloat32(std::move(file.tensors)));
  options.model_tensors = weights;
  return MakeModel(weights, chosen);
}

// 0 for the CPU. Does not start CUDA.
absl::StatusOr<int> CountGpusToUse(int workers) {
  const std::string device = absl::GetFlag(FLAGS_device);
  if (device == "cpu") return 0;
  if (device != "cuda") {
    return absl::InvalidArgumentError(
        "--device must be cpu or cuda. CUDA_VISIBLE_DEVICES chooses the GPUs");
  }
  const absl::StatusOr<int> visible = tine::cuda::DeviceCount();
  if (!visible.ok()) {
    return absl::Status(visible.status().code(),
                        absl::StrCat("--device=cuda needs a GPU. ",
                                     visible.status().message()));
  }
  const int used = workers > 0 ? std::min(workers, *visible) : *visible;
  std::cout << "GPUs: " << used << " of " << *visible
            << ", each with one copy of the weights\n";
  return used;
}

absl::StatusOr<tine::BatchReport> Run() {
  tine::BatchOptions options = tine::BatchOptionsFromFlags();
  const std::filesystem::path path = tine::UserPath(absl::GetFlag(FLAGS_model));
  if (options.inputs.empty() && !path.empty()) {
    return absl::InvalidArgumentError("--model needs --inputs and --output");
  }
  if (!options.inputs.empty() && options.output.empty()) {
    return absl::InvalidArgumentError("--inputs needs --output");
  }
  TINE_ASSIGN_OR_RETURN(const int gpus, CountGpusToUse(options.pool.workers));
  TINE_ASSIGN_OR_RETURN(const Model model, LoadModel(path, options));

  const auto job = [&](const tine::BatchOptions& job_options) {
    if (gpus > 0) {
      return RunOnGpus(tine::ContextFromFlags(), job_options, model, gpus);
    }
    return tine::RunBatchJob(
        tine::ContextFromFlags(), job_options, &Predict,
        [](Model frozen) { return frozen; }, model);
  };
  return options.inputs.empty() ? ClassifyDigits(options, job) : job(options);
}

}  // namespace
}  // namespace batch_inference

int main(int argc, char** argv) {
  GivenSwitches().clear();  // Defining a flag counts as an update.
  tine::ParseBatchFlags(argc, argv, batch_inference::kUsage);
  tine::Init(argc, argv);
  return tine::PrintBatchReport(batch_inference::Run());
}
