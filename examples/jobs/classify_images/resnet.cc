#include "tine/examples/jobs/classify_images/resnet.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tine/tine.h"

namespace vision {
namespace {

using tine::Tensor;

constexpr float kBatchNormEpsilon = 1e-5F;

const float* Floats(const Tensor& tensor) {
  return static_cast<const float*>(tensor.raw_data());
}

// Takes tensors out of a state dict. After the first error it gives empty ones.
class Reader {
 public:
  explicit Reader(std::map<std::string, Tensor> tensors)
      : tensors_(std::move(tensors)) {}

  absl::StatusOr<ResNet> Read() {
    ResNet net;
    int64_t channels = 3;
    net.stem = ReadConvolution("conv1", "bn1", 7, 2, channels);
    for (int stage = 1; stage <= 4; ++stage) {
      for (int index = 0; status_.ok(); ++index) {
        const std::string name = absl::StrCat("layer", stage, ".", index, ".");
        if (index > 0 && !tensors_.contains(name + "conv1.weight")) break;
        const int stride = stage > 1 && index == 0 ? 2 : 1;
        net.blocks.push_back(ReadBlock(name, stride, channels));
      }
    }
    // Copies, since a view would keep the whole file in memory.
    net.head_weight = Freeze(TakeCopy("fc.weight", {kAny, channels}));
    net.head_bias = Freeze(TakeCopy("fc.bias", {net.head_weight.shape()[0]}));
    for (const auto& [name, tensor] : tensors_) {
      if (name.ends_with(".num_batches_tracked")) continue;
      Refuse("it also has ", absl::CHexEscape(name));
    }
    if (!status_.ok()) return status_;
    return net;
  }

 private:
  static constexpr int64_t kAny = -1;

  template <typename... Text>
  void Refuse(const Text&... text) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(
        "The model is not a plain ResNet, as timm or torchvision saves one: ",
        text..., ". torchscript_batch runs other models")));
  }

  Tensor OrEmpty(absl::StatusOr<Tensor> tensor) {
    status_.Update(tensor.status());
    return status_.ok() ? *std::move(tensor) : Tensor();
  }

  Tensor Freeze(const Tensor& tensor) { return OrEmpty(tine::Freeze(tensor)); }

  // As contiguous float32.
  Tensor Take(const std::string& name, tine::Dims shape) {
    const auto entry = tensors_.extract(name);
    const auto fits = [](int64_t size, int64_t wanted) {
      return wanted == kAny ? size > 0 : size == wanted;
    };
    if (!entry) {
      Refuse("it lacks ", name);
    } else if (!std::ranges::equal(entry.mapped().shape(), shape, fits)) {
      Refuse(name, " is ", entry.mapped().ToString());
    }
    if (!status_.ok()) return {};
    return OrEmpty(entry.mapped().Cast(tine::DType::kFloat32));
  }

  Tensor TakeCopy(const std::string& name, tine::Dims shape) {
    return OrEmpty(Take(name, shape).Clone());
  }

  // `channels` is the inputs' count, and becomes the outputs'.
  Block ReadBlock(const std::string& name, int stride, int64_t& channels) {
    int64_t shortcut_channels = channels;
    Block block;
    const auto add = [&](int size, int step) {
      const size_t number = block.path.size() + 1;
      block.path.push_back(ReadConvolution(absl::StrCat(name, "conv", number),
                                           absl::StrCat(name, "bn", number),
                                           size, step, channels));
    };
    const bool is_bottleneck = tensors_.contains(name + "conv3.weight");
    if (is_bottleneck) add(1, 1);
    add(3, stride);
    add(is_bottleneck ? 1 : 3, 1);
    if (stride != 1 || channels != shortcut_channels) {
      block.shortcut =
          ReadConvolution(name + "downsample.0", name + "downsample.1", 1,
                          stride, shortcut_channels);
    }
    if (channels != shortcut_channels) {
      Refuse(name, "downsample has ", shortcut_channels, " outputs");
    }
    return block;
  }

  Convolution ReadConvolution(const std::string& name, const std::string& norm,
                              int64_t size, int64_t stride, int64_t& channels) {
    const Tensor weight = Take(name + ".weight", {kAny, kAny, size, size});
    if (!status_.ok()) return {};
    const int64_t outputs = weight.shape()[0];
    const int64_t inputs = weight.shape()[1];
    const int64_t groups = channels / inputs;
    if (groups * inputs != channels || outputs % groups != 0 ||
        (groups > 1 && size != 3)) {
      Refuse(name, ".weight is ", weight.ToString());
    }
    channels = outputs;
    const auto [scaled, bias] = FoldBatchNorm(weight, norm);
    if (!status_.ok()) return {};
    // Freezing a permuted view is what reorders its elements.
    return {.weight = Freeze(OrEmpty(scaled.Permute({0, 2, 3, 1}))),
            .bias = Freeze(bias),
            .stride = stride,
            .groups = groups};
  }

  std::pair<Tensor, Tensor> FoldBatchNorm(const Tensor& weight,
                                          const std::string& norm) {
    const int64_t outputs = weight.shape()[0];
    const Tensor gain = Take(norm + ".weight", {outputs});
    const Tensor mean = Take(norm + ".running_mean", {outputs});
    const Tensor variance = Take(norm + ".running_var", {outputs});
    const Tensor bias = TakeCopy(norm + ".bias", {outputs});
    const Tensor scaled = OrEmpty(weight.Clone());
    if (!status_.ok()) return {};
    auto* element = static_cast<float*>(scaled.raw_data());
    const int64_t per_output = weight.size() / outputs;
    for (int64_t i = 0; i < outputs; ++i) {
      const float scale =
          Floats(gain)[i] / std::sqrt(Floats(variance)[i] + kBatchNormEpsilon);
      static_cast<float*>(bias.raw_data())[i] -= scale * Floats(mean)[i];
      for (int64_t j = 0; j < per_output; ++j) *element++ *= scale;
    }
    return {scaled, bias};
  }

  std::map<std::string, Tensor> tensors_;
  absl::Status status_;
};

}  // namespace

std::vector<Tensor*> WeightsOf(ResNet& net) {
  std::vector<Tensor*> weights = {&net.head_weight, &net.head_bias};
  const auto add = [&](Convolution& layer) {
    weights.insert(weights.end(), {&layer.weight, &layer.bias});
  };
  add(net.stem);
  for (Block& block : net.blocks) {
    for (Convolution& layer : block.path) add(layer);
    if (block.shortcut) add(*block.shortcut);
  }
  return weights;
}

absl::StatusOr<ResNet> MakeResNet(std::map<std::string, Tensor> state_dict) {
  return Reader(std::move(state_dict)).Read();
}

absl::StatusOr<ResNet> CopyToGpu(int gpu, ResNet net) {
  for (Tensor* weight : WeightsOf(net)) {
    TINE_ASSIGN_OR_RETURN(Tensor copy, weight->To(tine::Device::Cuda(gpu)));
    *weight = std::move(copy);
  }
  return net;
}

}  // namespace vision
