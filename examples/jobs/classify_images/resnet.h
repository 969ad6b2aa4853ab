// A ResNet's weights, made ready once for inference and frozen, so that sending
// them to a worker copies nothing.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_RESNET_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_RESNET_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"

namespace vision {

// With the batch norm that follows it folded in. Its padding is half its size.
struct Convolution {
  // Channels-last, as [outputs, size, size, inputs / groups]; or of rank 3, as
  // winograd::TransformWeights gives them.
  tine::Tensor weight;
  tine::Tensor bias;
  int64_t stride = 1;
  int64_t groups = 1;

  static constexpr auto kTineFields =
      std::tuple(&Convolution::weight, &Convolution::bias, &Convolution::stride,
                 &Convolution::groups);
};

struct Block {
  std::vector<Convolution> path;
  std::optional<Convolution> shortcut;

  static constexpr auto kTineFields =
      std::tuple(&Block::path, &Block::shortcut);
};

struct ResNet {
  Convolution stem;
  // Stages one and two, whose maps are large; then three and four.
  std::vector<Block> early;
  std::vector<Block> late;
  tine::Tensor head_weight;
  tine::Tensor head_bias;

  static constexpr auto kTineFields =
      std::tuple(&ResNet::stem, &ResNet::early, &ResNet::late,
                 &ResNet::head_weight, &ResNet::head_bias);
};

// Reads the state_dict() of timm's or torchvision's ResNet, Wide ResNet or
// ResNeXt, of any depth. A file with other tensors is kInvalidArgument. Blocks
// on the disk.
absl::StatusOr<ResNet> ReadResNet(const std::filesystem::path& path);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_RESNET_H_
