#include "tine/examples/jobs/classify_images/forward.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "ATen/ops/conv2d.h"
#include "ATen/ops/linear.h"
#include "ATen/ops/max_pool2d.h"
#include "ATen/ops/stack.h"
#include "c10/core/InferenceMode.h"
#include "tine/serialization/adapters/torch.h"

namespace vision {
namespace {

// Cannot fail, since every tensor here is dense float32 on the CPU.
at::Tensor View(const tine::Tensor& tensor) {
  return tine::ToTorch(tensor).value();
}

at::Tensor Convolve(const Convolution& layer, const at::Tensor& input) {
  const int64_t padding = layer.weight.shape()[1] / 2;
  return at::conv2d(input, View(layer.weight).permute({0, 3, 1, 2}),
                    View(layer.bias), layer.stride, padding, /*dilation=*/1,
                    layer.groups);
}

at::Tensor Run(const Block& block, at::Tensor maps) {
  const at::Tensor shortcut =
      block.shortcut ? Convolve(*block.shortcut, maps) : maps;
  for (size_t i = 0; i + 1 < block.path.size(); ++i) {
    maps = Convolve(block.path[i], maps).relu_();
  }
  return Convolve(block.path.back(), maps).add_(shortcut).relu_();
}

// Gives [pictures, 3, height, width], channels-last.
at::Tensor Stack(const std::vector<tine::Tensor>& pictures) {
  std::vector<at::Tensor> views;
  views.reserve(pictures.size());
  for (const tine::Tensor& picture : pictures) views.push_back(View(picture));
  return at::stack(views).permute({0, 3, 1, 2});
}

}  // namespace

absl::StatusOr<tine::Tensor> Probabilities(
    const ResNet& net, const std::vector<tine::Tensor>& pictures) {
  const c10::InferenceMode inference;
  at::Tensor maps = Convolve(net.stem, Stack(pictures));
  // ReLU commutes with the maximum, and after it has a quarter of the work.
  maps = at::max_pool2d(maps, 3, 2, 1).relu_();
  for (const Block& block : net.blocks) maps = Run(block, std::move(maps));
  const at::Tensor features = maps.mean({2, 3});
  return tine::FromTorch(
      at::linear(features, View(net.head_weight), View(net.head_bias))
          .softmax(1));
}

}  // namespace vision
