// The parts of the GPU benchmark that use libtorch. Prints lines of "NAME
// VALUE" for report.awk. With --small the sizes suit the fake driver.

#include <cstdint>
#include <exception>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ATen/ops/batch_norm.h"
#include "ATen/ops/conv2d.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/linear.h"
#include "ATen/ops/max_pool2d.h"
#include "ATen/ops/ones.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "c10/core/CachingDeviceAllocator.h"
#include "tine/serialization/adapters/torch.h"
#include "tine/tests/bench/gpu/handovers.h"
#include "tine/tine.h"
#include "torch/nn/module.h"

namespace tine::bench {
namespace {

const at::Device kCuda(at::kCUDA, 0);

// In memory of libtorch's own allocator.
struct TorchTensors {
  using Tensor = at::Tensor;

  static Tensor Empty(int64_t count) {
    return at::empty({count}, at::device(kCuda).dtype(at::kInt));
  }
  static void WriteLast(const Tensor& tensor, int32_t value) {
    tensor[-1].fill_(value);
    Must(cuda::Synchronize(kCuda.index()));
  }
  static int32_t ReadLast(const Tensor& tensor) {
    return tensor[-1].item<int32_t>();
  }
  static void ReleaseIdleMemory() {
    cuda::ReleaseIdleMemory();
    c10::getDeviceAllocator(at::kCUDA)->emptyCache();
  }
};

// The 320 tensors of torchvision's ResNet-50, on the CPU and unwritten.
class ResNet50 : public torch::nn::Module {
 public:
  ResNet50() : stem_(AddLayer(3, 64, 7, 2)) {
    int64_t channels = 64;
    int64_t width = 64;
    for (const int blocks : {3, 4, 6, 3}) {
      for (int i = 0; i < blocks; ++i) {
        const int64_t stride = i == 0 && width > 64 ? 2 : 1;
        blocks_.push_back({AddLayer(channels, width, 1, 1),
                           AddLayer(width, width, 3, stride),
                           AddLayer(width, 4 * width, 1, 1)});
        if (i == 0) {
          blocks_.back().push_back(AddLayer(channels, 4 * width, 1, stride));
        }
        channels = 4 * width;
      }
      width *= 2;
    }
    head_weight_ = Add({1000, channels});
    head_bias_ = Add({1000});
  }

  // Positive, for the variances' sake, and small enough that nothing overflows.
  void Randomize() {
    for (at::Tensor& weight : buffers()) {
      if (!weight.is_floating_point()) continue;
      weight.uniform_(0, 1.0 * weight.size(0) / weight.numel());
    }
  }

  at::Tensor Forward(const at::Tensor& pictures) const {
    at::Tensor x = at::max_pool2d(stem_(pictures).relu(), 3, 2, 1);
    for (const std::vector<Layer>& block : blocks_) {
      const at::Tensor path = block[2](block[1](block[0](x).relu()).relu());
      x = (path + (block.size() == 4 ? block[3](x) : x)).relu();
    }
    return at::linear(x.mean({2, 3}), head_weight_, head_bias_);
  }

 private:
  // A convolution and its batch norm.
  struct Layer {
    at::Tensor weight, gain, bias, mean, variance, batches;
    int64_t stride;

    at::Tensor operator()(const at::Tensor& x) const {
      return at::batch_norm(
          at::conv2d(x, weight, {}, stride, weight.size(2) / 2), gain, bias,
          mean, variance, /*training=*/false, 0, 1e-5, /*cudnn_enabled=*/true);
    }
  };

  at::Tensor Add(at::IntArrayRef shape, at::ScalarType type = at::kFloat) {
    return register_buffer(absl::StrCat(count_++), at::empty(shape, type));
  }

  Layer AddLayer(int64_t in, int64_t out, int64_t size, int64_t stride) {
    return {Add({out, in, size, size}),
            Add({out}),
            Add({out}),
            Add({out}),
            Add({out}),
            Add({}, at::kLong),
            stride};
  }

  int count_ = 0;
  Layer stem_;
  std::vector<std::vector<Layer>> blocks_;
  at::Tensor head_weight_, head_bias_;
};

using Model = std::unique_ptr<ResNet50>;
constexpr int kWorkers = 4;

at::Tensor KeepAndRun(Model& model, const TorchWeights& weights, int side) {
  model = std::make_unique<ResNet50>();
  Must(UseWeights(*model, weights));
  return model->Forward(at::ones({1, 3, side, side}, kCuda)).cpu();
}

// The GPU's free memory with nothing kept for reuse, once it holds still. The
// workers first drop their models if `forget` is set.
double FreeBytes(Pool<Model>& workers, bool forget) {
  const auto tidy = [](Model& model, bool drop) {
    if (drop) model.reset();
    TorchTensors::ReleaseIdleMemory();
  };
  size_t last = 0;
  for (int reading = 0; reading < 100; ++reading) {
    for (int i = 0; i < kWorkers; ++i) {
      Must(workers.Submit({.worker = i}, tidy, forget).Get(kPatience));
    }
    TorchTensors::ReleaseIdleMemory();
    const size_t now = Must(cuda::GetMemoryInfo(kCuda.index())).free_bytes;
    if (now == last) return static_cast<double>(now);
    last = now;
    absl::SleepFor(absl::Milliseconds(200));
  }
  throw std::runtime_error("The GPU's free memory keeps changing");
}

// What comes back when all drop the model leaves out each process's context.
void CountCopies(bool small) {
  Pool<Model> workers =
      Must(LaunchPool({StartMethod::kSpawn}, {.workers = kWorkers, .gpus = {0}},
                      [] { return Model(); }));
  Model model = std::make_unique<ResNet50>();
  model->Randomize();
  model->to(kCuda);
  TorchWeights weights = Must(FreezeWeights(*model));
  double bytes = 0;
  for (const auto& [name, weight] : weights) bytes += weight.nbytes();
  std::cout << "libtorch_resnet_tensors " << weights.size() << "\n"
            << "libtorch_resnet_bytes " << static_cast<int64_t>(bytes) << "\n";

  const int side = small ? 32 : 224;
  const at::Tensor expected =
      model->Forward(at::ones({1, 3, side, side}, kCuda)).cpu();
  for (int i = 0; i < kWorkers; ++i) {
    const at::Tensor output =
        Must(workers.Submit({.worker = i}, &KeepAndRun, weights, side)
                 .Get(kPatience));
    if (!output.allclose(expected, 1e-2)) {
      throw std::runtime_error("A worker's output differs from the parent's");
    }
  }
  const double with = FreeBytes(workers, /*forget=*/false);
  model.reset();
  weights.clear();
  const double without = FreeBytes(workers, /*forget=*/true);
  std::cout << "libtorch_resnet_copies " << (without - with) / bytes
            << std::endl;
}

bool Run(std::string_view job, bool small) {
  if (job == "handovers") {
    Handovers<TorchTensors>().Time("libtorch", small);
  } else if (job == "resnet") {
    CountCopies(small);
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace tine::bench

int main(int argc, char** argv) try {
  tine::Init(argc, argv, {.start_forkserver = false});
  const bool small = argc == 3 && std::string_view(argv[2]) == "--small";
  if ((argc == 2 || small) && tine::bench::Run(argv[1], small)) return 0;
  std::cerr << "usage: " << argv[0] << " handovers|resnet [--small]\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
