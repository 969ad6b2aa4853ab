#include "tine/examples/jobs/classify_images/forward.h"

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ATen/native/CPUBlas.h"
#include "ATen/ops/cat.h"
#include "ATen/ops/conv2d.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/linear.h"
#include "ATen/ops/max_pool2d.h"
#include "c10/core/InferenceMode.h"
#include "tine/examples/jobs/classify_images/winograd.h"
#include "tine/serialization/adapters/torch.h"

namespace vision {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

// Dense float32 on the CPU always converts.
at::Tensor View(const tine::Tensor& tensor) {
  return tine::ToTorch(tensor).value();
}

at::Tensor Convolve(const Convolution& layer, const at::Tensor& input) {
  const int64_t padding = layer.weight.shape()[1] / 2;
  return at::conv2d(input, View(layer.weight).permute({0, 3, 1, 2}),
                    View(layer.bias), layer.stride, padding, /*dilation=*/1,
                    layer.groups)
      .contiguous(kChannelsLast);
}

// ReLU(convolution + shortcut), where the shortcut may be undefined.
at::Tensor Activate(const Convolution& layer, const at::Tensor& input,
                    const at::Tensor& shortcut = {}) {
  if (layer.weight.rank() == 4) {
    const at::Tensor output = Convolve(layer, input);
    return (shortcut.defined() ? output.add_(shortcut) : output).relu_();
  }
  const at::Tensor filters = View(layer.weight);
  winograd::Shape shape{.batch = input.size(0),
                        .height = input.size(2),
                        .width = input.size(3),
                        .channels = input.size(1)};
  const at::Tensor tiles =
      at::empty({shape.tiles(), winograd::kPoints, shape.channels}, at::kFloat);
  winograd::TransformInput(input.const_data_ptr<float>(), shape,
                           tiles.mutable_data_ptr<float>());
  shape.channels = filters.size(2);
  const at::Tensor products =
      at::empty({shape.tiles(), winograd::kPoints, shape.channels}, at::kFloat);
  // For matrices this small, at::mm spends half its time repacking them.
  for (int64_t point = 0; point < winograd::kPoints; ++point) {
    at::native::cpublas::brgemm(
        shape.tiles(), shape.channels, tiles.size(2), tiles.stride(0),
        filters.stride(1), products.stride(0), /*add_C=*/false,
        tiles.const_data_ptr<float>() + point * tiles.stride(1),
        filters.const_data_ptr<float>() + point * filters.stride(0),
        products.mutable_data_ptr<float>() + point * products.stride(1),
        /*is_vnni=*/false);
  }
  at::Tensor output =
      at::empty({shape.batch, shape.channels, shape.height, shape.width},
                at::kFloat, kChannelsLast);
  winograd::TransformOutput(
      products.const_data_ptr<float>(), shape,
      static_cast<const float*>(layer.bias.raw_data()),
      shortcut.defined() ? shortcut.const_data_ptr<float>() : nullptr,
      output.mutable_data_ptr<float>());
  return output;
}

at::Tensor Run(const std::vector<Block>& blocks, at::Tensor maps) {
  maps = maps.contiguous(kChannelsLast);
  for (const Block& block : blocks) {
    const at::Tensor shortcut =
        block.shortcut ? Convolve(*block.shortcut, maps) : maps;
    for (size_t i = 0; i + 1 < block.path.size(); ++i) {
      maps = Activate(block.path[i], maps);
    }
    maps = Activate(block.path.back(), maps, shortcut);
  }
  return maps;
}

}  // namespace

absl::StatusOr<tine::Tensor> Probabilities(const ResNet& net,
                                           std::vector<tine::Tensor> pictures) {
  const c10::InferenceMode inference;
  // One picture's large maps fit in the cache. Later it is the weights that are
  // large, and each pass over them serves all the pictures.
  std::vector<at::Tensor> halfway;
  halfway.reserve(pictures.size());
  for (const tine::Tensor& picture : pictures) {
    at::Tensor maps = View(picture).unsqueeze(0).permute({0, 3, 1, 2});
    maps = at::max_pool2d(Convolve(net.stem, maps), 3, 2, 1).relu_();
    halfway.push_back(Run(net.early, std::move(maps)));
  }
  pictures.clear();
  at::Tensor maps = at::cat(halfway);
  halfway.clear();
  const at::Tensor features = Run(net.late, std::move(maps)).mean({2, 3});
  return tine::FromTorch(
      at::linear(features, View(net.head_weight), View(net.head_bias))
          .softmax(1));
}

}  // namespace vision
