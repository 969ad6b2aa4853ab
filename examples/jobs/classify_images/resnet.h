// A ResNet's weights, made ready once for inference and frozen, so that sending
// them to a worker copies nothing.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_RESNET_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_RESNET_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"

namespace vision {

// A convolution with the batch norm that follows it folded in. Its padding is
// half its size.
struct Convolution {
  // Channels-last, as [outputs, size, size, inputs / groups].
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
  std::vector<Block> blocks;
  tine::Tensor head_weight;
  tine::Tensor head_bias;

  static constexpr auto kTineFields = std::tuple(
      &ResNet::stem, &ResNet::blocks, &ResNet::head_weight, &ResNet::head_bias);
};

// The addresses of all of the net's tensors.
std::vector<tine::Tensor*> WeightsOf(ResNet& net);

// Converts the state_dict() of timm's or torchvision's ResNet, Wide ResNet or
// ResNeXt, of any depth. One with other tensors is kInvalidArgument. The result
// does not refer to the tensors given.
absl::StatusOr<ResNet> MakeResNet(
    std::map<std::string, tine::Tensor> state_dict);

// A copy on that GPU, which starts CUDA.
absl::StatusOr<ResNet> CopyToGpu(int gpu, ResNet net);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_RESNET_H_
