#include "tine/examples/jobs/classify_images/forward.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "ATen/Context.h"
#include "ATen/ops/conv2d.h"
#include "ATen/ops/linear.h"
#include "ATen/ops/max_pool2d.h"
#include "c10/core/InferenceMode.h"
#include "tine/serialization/adapters/torch.h"
#include "tine/tine.h"

namespace vision {
namespace {

// Cannot fail, since every tensor here is dense float32, and Make has checked
// that libtorch has its device.
at::Tensor View(const tine::Tensor& tensor) {
  return tine::ToTorch(tensor).value();
}

// Gives [pictures, height, width, 3]. A GPU copies pinned memory fastest.
absl::StatusOr<tine::Tensor> Stack(absl::Span<const tine::Tensor> pictures,
                                   bool pinned) {
  const tine::Dims shape = pictures.front().shape();
  absl::StatusOr<tine::Tensor> stack = tine::Tensor::Empty(
      {std::ssize(pictures), shape[0], shape[1], shape[2]}, {.pinned = pinned});
  for (int64_t i = 0; stack.ok() && i < std::ssize(pictures); ++i) {
    TINE_RETURN_IF_ERROR(stack->Select(0, i)->CopyFrom(pictures[i]));
  }
  return stack;
}

}  // namespace

class Network::Layers {
 public:
  Layers(ResNet net, at::Device device)
      : net_(std::move(net)), device_(device) {
    // This copies nothing of what is on the device already, so the workers
    // still share it.
    for (const tine::Tensor* weight : WeightsOf(net_)) {
      loaded_[weight->raw_data()] = View(*weight).to(device_);
    }
  }

  bool on_gpu() const { return device_.is_cuda(); }

  at::Tensor Run(const at::Tensor& pictures) const {
    at::Tensor maps =
        Convolve(net_.stem, pictures.to(device_).permute({0, 3, 1, 2}));
    // ReLU commutes with the maximum, and after it has a quarter of the work.
    maps = at::max_pool2d(maps, 3, 2, 1).relu_();
    for (const Block& block : net_.blocks) maps = Run(block, std::move(maps));
    return at::linear(maps.mean({2, 3}), Loaded(net_.head_weight),
                      Loaded(net_.head_bias))
        .softmax(1)
        .cpu();
  }

 private:
  const at::Tensor& Loaded(const tine::Tensor& weight) const {
    return loaded_.at(weight.raw_data());
  }

  at::Tensor Convolve(const Convolution& layer, const at::Tensor& input) const {
    const int64_t padding = layer.weight.shape()[1] / 2;
    return at::conv2d(input, Loaded(layer.weight).permute({0, 3, 1, 2}),
                      Loaded(layer.bias), layer.stride, padding, /*dilation=*/1,
                      layer.groups);
  }

  at::Tensor Run(const Block& block, at::Tensor maps) const {
    const at::Tensor shortcut =
        block.shortcut ? Convolve(*block.shortcut, maps) : maps;
    for (size_t i = 0; i + 1 < block.path.size(); ++i) {
      maps = Convolve(block.path[i], maps).relu_();
    }
    return Convolve(block.path.back(), maps).add_(shortcut).relu_();
  }

  ResNet net_;
  at::Device device_;
  // Each of the net's weights on the device, by its address in `net_`.
  std::map<const void*, at::Tensor> loaded_;
};

absl::StatusOr<Network> Network::Make(ResNet net, std::optional<int> gpu) {
  if (gpu && !at::hasCUDA()) {
    return absl::UnavailableError(
        "This libtorch has no CUDA. Build with one that has, or pass "
        "--device=cpu");
  }
  const at::Device device =
      gpu ? at::Device(at::kCUDA, static_cast<at::DeviceIndex>(*gpu))
          : at::Device(at::kCPU);
  return Network(std::make_shared<const Layers>(std::move(net), device));
}

bool Network::on_gpu() const { return layers_->on_gpu(); }

absl::StatusOr<tine::Tensor> Network::Probabilities(
    absl::Span<const tine::Tensor> pictures) const {
  TINE_ASSIGN_OR_RETURN(const tine::Tensor stack, Stack(pictures, on_gpu()));
  const c10::InferenceMode inference;
  return tine::FromTorch(layers_->Run(View(stack)));
}

}  // namespace vision
