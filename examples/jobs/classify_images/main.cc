// Runs a pretrained ResNet over a folder of pictures, in worker processes that
// share one copy of its weights. docs/torch.md is its manual.

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "tine/examples/jobs/classify_images/forward.h"
#include "tine/examples/jobs/classify_images/picture.h"
#include "tine/examples/jobs/classify_images/preprocess.h"
#include "tine/examples/jobs/classify_images/resnet.h"
#include "tine/examples/jobs/gpu_keepers/keepers.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/flags.h"
#include "tine/tine.h"

ABSL_FLAG(std::string, model, "",
          "The weights of timm's or torchvision's ResNet, as safetensors.");
ABSL_FLAG(int, resize, vision::Preprocessing().resize,
          "A picture's shorter side after resizing.");
ABSL_FLAG(int, crop, vision::Preprocessing().crop,
          "The side of the central square that the model sees.");
ABSL_FLAG(std::string, interpolation, "bicubic", "bicubic or bilinear.");
ABSL_FLAG(int, decoders, 0,
          "Processes that only decode pictures, for the --workers that run the "
          "model. By default none, or with --device=cuda one for each CPU.");
ABSL_FLAG(std::string, device, "cpu",
          "cpu, or cuda to spread the model workers over all visible GPUs.");

namespace {

constexpr char kUsage[] = R"(Writes the top five classes of each picture.

  classify_images --model=FILE --inputs=DIR --output=FILE.jsonl

DIR is searched, with its subfolders, for JPEG and PNG files of up to 200 million
pixels. The same command resumes. The defaults suit timm's a1_in1k weights. For
torchvision's, pass --interpolation=bilinear and --resize=256 (V1) or 232 (V2).

Exits with 0 if all went well, 1 after an error, and 2 if some inputs failed.)";

constexpr size_t kTopClasses = 5;
// The pictures in one forward pass on a CPU. More would cost memory and save no
// time.
constexpr size_t kPicturesAtOnce = 8;
constexpr int kLargestResize = 4096;

struct Classifier {
  vision::ResNet net;
  vision::Preprocessing steps;
  // Empty unless workers share a GPU, and so the copy of `net` there.
  gpu_keepers::Addresses<vision::ResNet> keepers;

  static constexpr auto kTineFields =
      std::tuple(&Classifier::net, &Classifier::steps, &Classifier::keepers);
};

struct Worker {
  vision::Network network;
  vision::Preprocessing steps;
};

// By default, malloc gives each large picture and each layer's maps back to the
// kernel as they are freed, and every page of the next ones faults.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

absl::StatusOr<Worker> Setup(Classifier classifier) {
  KeepFreedMemory();
  absl::StatusOr<vision::ResNet> net = std::move(classifier.net);
  if (!classifier.keepers.empty()) {
    net = gpu_keepers::Borrow(classifier.keepers);
  }
  if (!net.ok()) return net.status();
  TINE_ASSIGN_OR_RETURN(
      vision::Network network,
      vision::Network::Make(*std::move(net), tine::ThisWorker().gpu));
  return Worker{std::move(network), classifier.steps};
}

vision::Preprocessing SetUpDecoder(vision::Preprocessing steps) {
  KeepFreedMemory();
  return steps;
}

absl::StatusOr<tine::Tensor> ReadInput(const std::filesystem::path& path,
                                       const vision::Preprocessing& steps,
                                       bool recycled) {
  TINE_ASSIGN_OR_RETURN(const auto picture, vision::ReadPicture(path));
  return vision::Preprocess(picture, steps, recycled);
}

absl::StatusOr<tine::Tensor> Decode(const vision::Preprocessing& steps,
                                    const std::filesystem::path& path) {
  return ReadInput(path, steps, /*recycled=*/true);
}

absl::StatusOr<std::string> TopClasses(absl::Span<const float> probabilities) {
  if (std::ranges::any_of(probabilities,
                          [](float p) { return std::isnan(p); })) {
    return absl::DataLossError("The model gave NaN. Check its weights");
  }
  std::vector<size_t> classes(probabilities.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::vector<size_t> top(std::min(kTopClasses, classes.size()));
  std::ranges::partial_sort_copy(classes, top, [&](size_t a, size_t b) {
    return std::pair(-probabilities[a], a) < std::pair(-probabilities[b], b);
  });
  std::string json;
  for (const size_t index : top) {
    absl::StrAppendFormat(&json, R"(%c{"class":%d,"probability":%.6g})",
                          json.empty() ? '[' : ',', index,
                          probabilities[index]);
  }
  return json + "]";
}

using Results = std::vector<absl::StatusOr<std::string>>;

absl::StatusOr<Results> ClassifyDecoded(
    const Worker& worker, const std::vector<tine::Tensor>& inputs) {
  const size_t at_once =
      worker.network.on_gpu() ? inputs.size() : kPicturesAtOnce;
  Results results;
  while (results.size() < inputs.size()) {
    const auto pass =
        absl::MakeConstSpan(inputs).subspan(results.size(), at_once);
    TINE_ASSIGN_OR_RETURN(const auto table, worker.network.Probabilities(pass));
    TINE_ASSIGN_OR_RETURN(const auto values, table.values<const float>());
    const size_t classes = values.size() / pass.size();
    for (size_t i = 0; i < pass.size(); ++i) {
      results.push_back(TopClasses(values.subspan(i * classes, classes)));
    }
  }
  return results;
}

// For a job with no decoders. It holds only one pass's pictures at a time.
absl::StatusOr<Results> DecodeAndClassify(
    const Worker& worker, const std::vector<std::filesystem::path>& paths) {
  Results results(paths.size());
  for (size_t next = 0; next < paths.size();) {
    std::vector<tine::Tensor> inputs;
    std::vector<size_t> positions;
    for (; next < paths.size() && inputs.size() < kPicturesAtOnce; ++next) {
      absl::StatusOr<tine::Tensor> input =
          ReadInput(paths[next], worker.steps, /*recycled=*/false);
      if (input.ok()) {
        inputs.push_back(*std::move(input));
        positions.push_back(next);
      } else {
        results[next] = input.status();
      }
    }
    TINE_ASSIGN_OR_RETURN(Results pass, ClassifyDecoded(worker, inputs));
    for (size_t i = 0; i < positions.size(); ++i) {
      results[positions[i]] = std::move(pass[i]);
    }
  }
  return results;
}

// Sets the pools from --decoders and --device. Does not start CUDA.
absl::Status ChooseWorkers(tine::BatchOptions& options) {
  const std::string device = absl::GetFlag(FLAGS_device);
  const int decoders = absl::GetFlag(FLAGS_decoders);
  if ((device != "cpu" && device != "cuda") || decoders < 0) {
    return absl::InvalidArgumentError(
        "--device is cpu or cuda, and --decoders is 0 or more");
  }
  options.preparing_pool = {.workers = decoders,
                            .task_timeout = options.pool.task_timeout};
  if (device == "cpu") return absl::OkStatus();
  const absl::StatusOr<int> gpus = tine::cuda::DeviceCount();
  if (!gpus.ok()) {
    return {gpus.status().code(), absl::StrCat("--device=cuda needs a GPU. ",
                                               gpus.status().message())};
  }
  for (int gpu = 0; gpu < *gpus; ++gpu) options.pool.gpus.push_back(gpu);
  if (decoders == 0) options.preparing_pool.workers = tine::AvailableCpuCount();
  return absl::OkStatus();
}

// Whether a file that ReadSafetensors has read is an index of shards. An index
// is JSON, which has no zero byte. A safetensors file starts with the length of
// its header in eight bytes, of which the last is always zero.
bool IsShardIndex(const std::filesystem::path& path) {
  return std::ifstream(path, std::ios::binary).seekg(7).get() != 0;
}

// Also tells `options` what the results depend on.
absl::StatusOr<vision::ResNet> LoadModel(const std::filesystem::path& path,
                                         tine::BatchOptions& options) {
  TINE_ASSIGN_OR_RETURN(tine::TensorFile file, tine::ReadSafetensors(path));
  if (IsShardIndex(path)) {
    // An index stays the same when the weights in a shard change.
    options.model_tensors = file.tensors;
  } else {
    options.model_files = {path};
  }
  return vision::MakeResNet(std::move(file.tensors));
}

absl::StatusOr<tine::BatchReport> RunJob(const tine::Context& context,
                                         const tine::BatchOptions& options,
                                         const Classifier& classifier) {
  if (options.preparing_pool.workers == 0) {
    return tine::RunBatchJob(context, options, &DecodeAndClassify, &Setup,
                             classifier);
  }
  return tine::RunBatchJob(
      context, options,
      tine::PrepareWith(&Decode, &SetUpDecoder, classifier.steps),
      &ClassifyDecoded, &Setup, classifier);
}

absl::StatusOr<tine::BatchReport> Run(const tine::Context& context) {
  tine::BatchOptions options = tine::BatchOptionsFromFlags();
  const std::filesystem::path path = tine::UserPath(absl::GetFlag(FLAGS_model));
  if (path.empty() || options.inputs.empty() || options.output.empty()) {
    return absl::InvalidArgumentError(
        "Give --model, --inputs and --output; --help explains them");
  }
  const std::string interpolation = absl::GetFlag(FLAGS_interpolation);
  const vision::Preprocessing steps{.resize = absl::GetFlag(FLAGS_resize),
                                    .crop = absl::GetFlag(FLAGS_crop),
                                    .bicubic = interpolation == "bicubic"};
  if (!steps.bicubic && interpolation != "bilinear") {
    return absl::InvalidArgumentError("--interpolation is bicubic or bilinear");
  }
  if (steps.crop < 1 || steps.crop > steps.resize ||
      steps.resize > kLargestResize) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Give --crop from 1 to --resize, and --resize up to ", kLargestResize));
  }
  TINE_RETURN_IF_ERROR(ChooseWorkers(options));
  TINE_ASSIGN_OR_RETURN(vision::ResNet net, LoadModel(path, options));
  malloc_trim(0);  // Folding left megabytes of free heap.

  options.extensions = {".jpg", ".jpeg", ".jpe", ".jfif", ".png"};
  options.settings = {{"resize", absl::StrCat(steps.resize)},
                      {"crop", absl::StrCat(steps.crop)},
                      {"interpolation", interpolation}};
  // A GPU rounds differently, so its results are not mixed with a CPU's.
  if (!options.pool.gpus.empty()) options.settings["device"] = "cuda";
  TINE_ASSIGN_OR_RETURN(const auto keepers,
                        gpu_keepers::Launch<vision::ResNet, &vision::CopyToGpu>(
                            context, gpu_keepers::CountFor(options.pool), net));
  const Classifier classifier{std::move(net), steps, keepers.addresses};
  absl::StatusOr<tine::BatchReport> report =
      RunJob(context, options, classifier);
  // A record may know a sharded model by its index alone, as those of the first
  // release do. Such a job resumes, though it cannot notice a changed shard.
  if (options.model_files.empty() &&
      absl::StrContains(report.status().message(), "the model differs")) {
    options.model_tensors.clear();
    options.model_files = {path};
    return RunJob(context, options, classifier);
  }
  return report;
}

}  // namespace

int main(int argc, char** argv) {
  tine::ParseBatchFlags(argc, argv, kUsage);
  const tine::Context context = tine::ContextFromFlags();
  // A forkserver that goes unused would still load libtorch.
  tine::Init(argc, argv,
             {.start_forkserver =
                  context.start_method == tine::StartMethod::kForkServer});
  return tine::PrintBatchReport(Run(context));
}
