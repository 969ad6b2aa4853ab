// Runs classify_images and torchscript_batch as their users do.

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "ATen/ATen.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tine/launcher/batch/batch.h"
#include "tine/serialization/adapters/torch.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"
#include "torch/csrc/jit/api/module.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr char kPictures[] = "tests/examples/vision/pictures/";

TINE_TEST_SUITE(ProgramTest);

// A folder with a model, inputs in "in", and results in "out".
struct Job {
  explicit Job(std::string name) : program("examples/" + name) {
    fs::create_directories(folder / "in/deep");
  }

  int Run(StartMethod method, std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(),
                 {program, "--model=" + model.string(),
                  "--inputs=" + (folder / "in").string(),
                  "--output=" + (folder / "out").string(), "--workers=2",
                  "--start_method=" + AbslUnparseFlag(method)});
    auto command =
        LaunchCommand({.process = {.environment = environment,
                                   .standard_output = Stdio::Capture(),
                                   .standard_error = Stdio::SameAsOutput()}},
                      flags);
    EXPECT_OK(command);
    // On a real GPU, each of a job's processes loads libraries and a context.
    command->Join(4 * test::kPatience).IgnoreError();
    command->Stop().IgnoreError();
    printed = command->captured_output().text;
    const ExitInfo end = command->exit_info().value();
    return end.signal != 0 ? -end.signal : end.exit_code;
  }

  std::string program;
  fs::path folder = test::MakeFolder();
  fs::path model = folder / "model";
  decltype(ProcessOptions::environment) environment;
  std::string printed;
};

// A narrow ResNet in the plainest terms, which draws each weight as it first
// needs it.
class Reference {
 public:
  explicit Reference(bool bottleneck) : bottleneck_(bottleneck) {
    at::manual_seed(3);
  }

  at::Tensor Probabilities(const at::Tensor& picture) {
    at::Tensor x = picture.permute({2, 0, 1}).unsqueeze(0).contiguous();
    x = at::max_pool2d(Layer(x, "conv1", "bn1", 8, 7, 2).relu(), 3, 2, 1);
    const int64_t widths[] = {8, 16, 12, 24};
    for (int stage = 0; stage < 4; ++stage) {
      for (int index = 0; index < 2; ++index) {
        x = Block(x, absl::StrCat("layer", stage + 1, ".", index, "."),
                  widths[stage], stage > 0 && index == 0 ? 2 : 1);
      }
    }
    return at::linear(x.mean({2, 3}), Weight("fc.weight", {9, x.size(1)}, 0.05),
                      Weight("fc.bias", {9}, 0.1))
        .softmax(1)[0];
  }

  TensorFile file;

 private:
  at::Tensor Weight(const std::string& name, at::IntArrayRef shape,
                    double spread, double centre = 0) {
    if (!file.tensors.contains(name)) {
      file.tensors[name] =
          *FromTorch((at::rand(shape) * 2 - 1) * spread + centre);
    }
    return *ToTorch(file.tensors[name]);
  }

  at::Tensor Layer(const at::Tensor& x, const std::string& name,
                   const std::string& norm, int64_t width, int64_t size,
                   int64_t stride, int64_t groups = 1) {
    const int64_t inputs = x.size(1) / groups;
    const at::Tensor weight =
        Weight(name + ".weight", {width, inputs, size, size},
               2 / (size * std::sqrt(inputs)));
    file.tensors[norm + ".num_batches_tracked"] =
        *Tensor::Zeros({}, {.dtype = DType::kInt64});
    return at::batch_norm(
        at::conv2d(x, weight, {}, stride, size / 2, 1, groups),
        Weight(norm + ".weight", {width}, 0.3, 1),
        Weight(norm + ".bias", {width}, 0.2),
        Weight(norm + ".running_mean", {width}, 0.2),
        Weight(norm + ".running_var", {width}, 0.5, 1), false, 0, 1e-5, false);
  }

  at::Tensor Block(at::Tensor x, const std::string& name, int64_t width,
                   int64_t stride) {
    at::Tensor y;
    if (bottleneck_) {
      y = Layer(x, name + "conv1", name + "bn1", width, 1, 1).relu();
      y = Layer(y, name + "conv2", name + "bn2", width, 3, stride,
                width == 24 ? 4 : 1);
      y = Layer(y.relu(), name + "conv3", name + "bn3", 2 * width, 1, 1);
    } else {
      y = Layer(x, name + "conv1", name + "bn1", width, 3, stride).relu();
      y = Layer(y, name + "conv2", name + "bn2", width, 3, 1);
    }
    if (stride != 1 || x.size(1) != y.size(1)) {
      x = Layer(x, name + "downsample.0", name + "downsample.1", y.size(1), 1,
                stride);
    }
    return (x + y).relu();
  }

  bool bottleneck_;
};

// What torchvision makes of wide.png at --resize=40 --crop=37.
at::Tensor WideInput() {
  return *ToTorch(
      ReadSafetensors(fs::path(kPictures) / "preprocessed.safetensors")
          ->tensors.at("wide.png 40 37 bicubic"));
}

std::map<std::string, nlohmann::json> ResultsOf(const Job& job) {
  std::map<std::string, nlohmann::json> results;
  std::istringstream lines(test::ReadFile(job.folder / "out"));
  for (std::string line; std::getline(lines, line);) {
    const auto record = nlohmann::json::parse(line);
    results[record.at("input").get<std::string>()] = record.at("result");
  }
  return results;
}

TEST_P(ProgramTest, ClassifiesAsThePlainNetworkDoesAndBadFilesFailAlone) {
  for (const bool bottleneck : {false, true}) {
    Job job("classify_images");
    Reference reference(bottleneck);
    const auto [best, classes] = reference.Probabilities(WideInput()).topk(5);
    ASSERT_OK(WriteSafetensors(job.model, reference.file));
    fs::copy(kPictures, job.folder / "in/deep");
    const std::string wide = test::ReadFile(fs::path(kPictures) / "wide.png");
    test::WriteFile(job.folder / "in/A \"b\".PNG", wide);
    test::WriteFile(job.folder / "in/deep/cut.png", wide.substr(0, 100));

    ASSERT_EQ(
        job.Run(GetParam(), {"--resize=40", "--crop=37", "--batch_size=11"}), 2)
        << job.printed;
    EXPECT_THAT(job.printed, HasSubstr("deep/cut.png: The PNG file is trunc"));
    const auto results = ResultsOf(job);
    EXPECT_EQ(results.size(), 30);
    EXPECT_NE(results.at("deep/tall.png"), results.at("deep/wide.png"));
    for (const char* name : {"A \"b\".PNG", "deep/wide.png"}) {
      const nlohmann::json& top = results.at(name);
      ASSERT_EQ(top.size(), 5);
      for (int i = 0; i < 5; ++i) {
        EXPECT_EQ(top[i].at("class").get<int64_t>(),
                  classes[i].item<int64_t>());
        EXPECT_NEAR(top[i].at("probability").get<float>(),
                    best[i].item<float>(), 1e-5);
      }
    }
  }
}

TEST_P(ProgramTest, DecodersChangeNoResultAndAJobResumesAcrossThem) {
  Job job("classify_images");
  Reference reference(false);
  reference.Probabilities(WideInput());
  ASSERT_OK(WriteSafetensors(job.model, reference.file));
  fs::copy(kPictures, job.folder / "in/deep");
  test::WriteFile(job.folder / "in/cut.png", "cut");
  const std::string small = "--batch_size=5";
  ASSERT_EQ(job.Run(GetParam(), {small}), 2) << job.printed;
  const auto plain = ResultsOf(job);

  fs::remove_all(job.folder / ".out.tine-batch");
  fs::remove(job.folder / "out");
  ASSERT_EQ(job.Run(GetParam(), {small, "--decoders=3"}), 2) << job.printed;
  EXPECT_THAT(job.printed, HasSubstr("cut.png: "));
  EXPECT_THAT(job.printed, HasSubstr("The bottleneck was "));
  EXPECT_EQ(ResultsOf(job), plain);

  for (const char* decoders : {"--decoders=0", "--decoders=1"}) {
    fs::copy(fs::path(kPictures) / "dot.png",
             job.folder / "in" / (decoders + std::string(".png")));
    ASSERT_EQ(job.Run(GetParam(), {decoders}), 2) << job.printed;
    EXPECT_THAT(job.printed,
                testing::ContainsRegex("(^|\n)1 succeeded, 1 failed"));
  }
  EXPECT_EQ(ResultsOf(job).size(), plain.size() + 2);
}

TEST(ProgramRefusalTest, ClassifyImagesNamesWhatIsWrong) {
  Job job("classify_images");
  Reference reference(false);
  reference.Probabilities(WideInput());
  fs::copy(fs::path(kPictures) / "dot.png", job.folder / "in");
  const auto error_with = [&](const std::string& name,
                              const at::Tensor& weight) {
    TensorFile file = reference.file;
    file.tensors.erase(name);
    if (weight.defined()) file.tensors[name] = *FromTorch(weight);
    EXPECT_OK(WriteSafetensors(job.model, file));
    EXPECT_EQ(job.Run(StartMethod::kFork), 1);
    return job.printed;
  };
  EXPECT_THAT(error_with("layer2.1.bn2.bias", {}),
              HasSubstr("lacks layer2.1.bn2.bias"));
  EXPECT_THAT(error_with("layer1.0.se.fc1.bias", at::ones({2})),
              HasSubstr("also has layer1.0.se"));
  EXPECT_THAT(error_with("layer1.0.conv2.weight", at::ones({8, 5, 3, 3})),
              HasSubstr("conv2.weight is float32[8, 5, 3, 3]"));

  ASSERT_OK(WriteSafetensors(job.model, reference.file));
  EXPECT_EQ(job.Run(StartMethod::kFork, {"--device=gpu"}), 1);
  EXPECT_THAT(job.printed, HasSubstr("--device is cpu or cuda"));
  EXPECT_EQ(job.Run(StartMethod::kFork, {"--crop=300"}), 1);
  EXPECT_THAT(job.printed, HasSubstr("--crop from 1 to --resize"));
  EXPECT_EQ(job.Run(StartMethod::kFork), 0) << job.printed;
  EXPECT_EQ(job.Run(StartMethod::kFork, {"--resize=256"}), 1);
  EXPECT_THAT(job.printed, HasSubstr("resize was"));
}

TEST(ProgramRefusalTest, ClassifyImagesDoesNotResumeAfterAShardHasChanged) {
  Job job("classify_images");
  Reference reference(false);
  reference.Probabilities(WideInput());
  fs::copy(fs::path(kPictures) / "dot.png", job.folder / "in");
  std::map<std::string, TensorFile> shards;
  nlohmann::json index;
  for (const auto& [name, tensor] : reference.file.tensors) {
    const std::string shard = name.starts_with("fc.") ? "head" : "body";
    shards[shard].tensors[name] = tensor;
    index["weight_map"][name] = shard;
  }
  test::WriteFile(job.model, index.dump());
  for (const auto& [name, shard] : shards) {
    ASSERT_OK(WriteSafetensors(job.folder / name, shard));
  }
  ASSERT_EQ(job.Run(StartMethod::kFork), 0) << job.printed;
  const auto results = ResultsOf(job);

  TensorFile changed = shards["head"];
  changed.tensors["fc.bias"] = *Tensor::Zeros({9});
  ASSERT_OK(WriteSafetensors(job.folder / "head", changed));
  EXPECT_EQ(job.Run(StartMethod::kFork), 1);
  EXPECT_THAT(job.printed, HasSubstr("the model differs"));
  EXPECT_EQ(ResultsOf(job), results);

  ASSERT_OK(WriteSafetensors(job.folder / "head", shards["head"]));
  EXPECT_EQ(job.Run(StartMethod::kFork), 0) << job.printed;

  // A record that knows the model by its index alone still resumes.
  fs::remove_all(job.folder / ".out.tine-batch");
  fs::remove(job.folder / "out");
  ASSERT_OK(RunBatchJob(
      {},
      {.inputs = job.folder / "in",
       .extensions = {},
       .output = job.folder / "out",
       .model_files = {job.model},
       .settings = {{"resize", "235"},
                    {"crop", "224"},
                    {"interpolation", "bicubic"}}},
      [](const std::vector<fs::path>& paths) {
        return std::vector<std::string>(paths.size(), "[]");
      },
      [] {}));
  EXPECT_EQ(job.Run(StartMethod::kFork), 0) << job.printed;
  EXPECT_THAT(job.printed, HasSubstr("1 already done"));
}

void SaveScript(const fs::path& path, const std::string& source) {
  torch::jit::Module module("Model");
  module.register_attribute("training", at::BoolType::get(), true);
  module.register_parameter("weight", at::eye(3) * 2, false);
  module.define(source);
  module.save(path.string());
}

TEST_P(ProgramTest, TorchScriptRunsOverFilesOfAnyLength) {
  Job job("torchscript_batch");
  SaveScript(job.model, R"(
def forward(self, x):
    return torch.dropout(x.matmul(self.weight), 0.5, self.training)
)");
  const std::map<std::string, at::Tensor> inputs = {
      {"a.npy", at::randn({1, 3})}, {"deep/b.npy", at::randn({7, 3})}};
  for (const auto& [name, input] : inputs) {
    ASSERT_OK(WriteNpy(job.folder / "in" / name, *FromTorch(input)));
  }
  ASSERT_OK(WriteNpy(job.folder / "in/bad.npy", *Tensor::Zeros({2, 4})));
  ASSERT_EQ(job.Run(GetParam()), 2) << job.printed;
  EXPECT_THAT(job.printed,
              HasSubstr("Failed: bad.npy: RuntimeError: mat1 and mat2"));
  for (const auto& [name, input] : inputs) {
    const absl::StatusOr<Tensor> output = ReadNpy(job.folder / "out" / name);
    ASSERT_OK(output);
    EXPECT_TRUE(ToTorch(*output)->equal(2 * input)) << name;
  }
}

TEST(ProgramRefusalTest, TorchScriptTakesStackedArgumentsAndNamesWhatIsWrong) {
  Job job("torchscript_batch");
  const at::Tensor pair = at::randn({2, 5});
  ASSERT_OK(WriteNpy(job.folder / "in/a.npy", *FromTorch(pair)));
  test::WriteFile(job.model, "Not a model at all");
  EXPECT_EQ(job.Run(StartMethod::kFork), 1);
  EXPECT_THAT(job.printed, HasSubstr("torch.jit.save"));

  SaveScript(job.model, "def forward(self, x, y):\n    return x - y, x\n");
  if (!at::hasCUDA()) {
    EXPECT_EQ(job.Run(StartMethod::kFork, {"--device=cuda"}), 1);
    EXPECT_THAT(job.printed, HasSubstr("--device=cpu"));
  }
  ASSERT_EQ(job.Run(StartMethod::kFork), 0) << job.printed;
  EXPECT_TRUE(
      ToTorch(*ReadNpy(job.folder / "out/a.npy"))->equal(pair[0] - pair[1]));
}

// --device=cuda, on a GPU or on the fake driver and backend.
class GpuProgramTest : public test::EveryStartMethod {
 protected:
  static constexpr int kWorkers = 4;

  void SetUp() override {
    if (const absl::Status gpus = cuda::DeviceCount().status(); !gpus.ok()) {
      ASSERT_EQ(std::getenv("TINE_EXPECT_GPU"), nullptr) << gpus;
      GTEST_SKIP() << gpus;
    }
  }

  static const char* FakeBackend() {
    return std::getenv("TINE_FAKE_LIBTORCH_CUDA");
  }

  // Starts afresh, with a batch for each input so that every worker gets one.
  static int RunOnGpus(Job& job, int workers,
                       std::vector<std::string> flags = {}) {
    for (const char* name : {"out", ".out.tine-batch", "trace"}) {
      fs::remove_all(job.folder / name);
    }
    if (FakeBackend() != nullptr) {
      job.environment = {{"LD_PRELOAD", fs::absolute(FakeBackend())},
                         {"TINE_FAKE_CUDA_TRACE", job.folder / "trace"}};
    }
    flags.insert(flags.end(), {"--device=cuda", "--batch_size=1",
                               absl::StrCat("--workers=", workers)});
    return job.Run(GetParam(), flags);
  }

  // Checks in the fake driver's trace that each of its two GPUs had so many
  // `processes`, and one allocation of `bytes` or more.
  static void ExpectOneCopyOnEachGpu(const Job& job, size_t bytes,
                                     size_t processes) {
    if (FakeBackend() == nullptr) return;
    std::map<int, int> copies;
    std::map<int, std::set<pid_t>> users;
    std::istringstream trace(test::ReadFile(job.folder / "trace"));
    std::string event;
    pid_t pid = 0;
    int gpu = 0;
    for (size_t size = 0; trace >> event >> pid >> gpu >> size;) {
      if (event == "context") users[gpu].insert(pid);
      if (event == "allocate" && size >= bytes) ++copies[gpu];
    }
    EXPECT_EQ(copies, (std::map<int, int>{{0, 1}, {1, 1}}));
    EXPECT_THAT(users, testing::Each(testing::Pair(
                           testing::_, testing::SizeIs(processes))));
  }
};

INSTANTIATE_TEST_SUITE_P(, GpuProgramTest,
                         testing::Values(StartMethod::kFork,
                                         StartMethod::kSpawn,
                                         StartMethod::kForkServer),
                         [](const auto& each) {
                           return AbslUnparseFlag(each.param);
                         });

TEST_P(GpuProgramTest, TorchScriptWorkersShareParametersButNotBuffers) {
  Job job("torchscript_batch");
  // Larger than any segment that libtorch's allocator cuts blocks from.
  const at::Tensor weight = at::randn({2 << 20, 3});
  torch::jit::Module module("Model");
  module.register_parameter("weight", weight, false);
  module.register_buffer("calls", at::zeros({1}));
  module.define(R"(
def forward(self, x):
    self.calls.add_(1)
    return torch.cat([x[0].matmul(self.weight[-3:]), self.calls])
)");
  module.save(job.model.string());
  const at::Tensor inputs = at::randn({kWorkers, 3});
  const auto file = [&](const char* folder, int index) {
    return job.folder / folder / absl::StrCat(index, ".npy");
  };
  for (int i = 0; i < kWorkers; ++i) {
    ASSERT_OK(WriteNpy(file("in", i), *FromTorch(inputs[i])));
  }
  ASSERT_EQ(RunOnGpus(job, kWorkers), 0) << job.printed;
  int first_calls = 0;
  for (int i = 0; i < kWorkers; ++i) {
    const at::Tensor output = *ToTorch(ReadNpy(file("out", i)).value());
    EXPECT_TRUE(output.slice(0, 0, 3).allclose(
        inputs[i].matmul(weight.slice(0, -3)), 1e-4, 1e-4));
    first_calls += output[3].item<float>() == 1;
  }
  EXPECT_EQ(first_calls, kWorkers);
  ExpectOneCopyOnEachGpu(job, weight.nbytes(), kWorkers / 2 + 1);

  // A worker that has a GPU to itself needs no keeper.
  ASSERT_EQ(RunOnGpus(job, 0), 0) << job.printed;
  ExpectOneCopyOnEachGpu(job, weight.nbytes(), 1);
}

TEST_P(GpuProgramTest, ClassifyingWorkersShareTheWeightsAndMatchTheCpu) {
  Job job("classify_images");
  Reference reference(true);
  const auto [best, classes] = reference.Probabilities(WideInput()).topk(5);
  // Classes that never win make the head the largest allocation by far.
  constexpr int64_t kPadding = 1 << 17;
  Tensor& head = reference.file.tensors.at("fc.weight");
  Tensor& bias = reference.file.tensors.at("fc.bias");
  head = *FromTorch(at::constant_pad_nd(*ToTorch(head), {0, 0, 0, kPadding}));
  bias = *FromTorch(at::constant_pad_nd(*ToTorch(bias), {0, kPadding}, -100));
  ASSERT_OK(WriteSafetensors(job.model, reference.file));
  for (int i = 0; i < kWorkers; ++i) {
    fs::copy(fs::path(kPictures) / "wide.png",
             job.folder / "in" / absl::StrCat(i, ".png"));
  }
  ASSERT_EQ(
      RunOnGpus(job, kWorkers, {"--resize=40", "--crop=37", "--decoders=1"}), 0)
      << job.printed;
  const auto results = ResultsOf(job);
  EXPECT_EQ(results.size(), kWorkers);
  for (const auto& [name, top] : results) {
    EXPECT_EQ(top[0].at("class").get<int64_t>(), classes[0].item<int64_t>());
    for (int i = 0; i < 5; ++i) {
      // cuDNN's convolutions round their inputs to TF32.
      EXPECT_NEAR(top[i].at("probability").get<float>(), best[i].item<float>(),
                  1e-2);
    }
  }
  ExpectOneCopyOnEachGpu(job, head.nbytes(), kWorkers / 2 + 1);
}

}  // namespace
}  // namespace tine
