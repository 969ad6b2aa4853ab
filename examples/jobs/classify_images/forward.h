// Runs a ResNet with libtorch, whose headers stay out of this one.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_FORWARD_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_FORWARD_H_

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tine/core/tensor/tensor.h"
#include "tine/examples/jobs/classify_images/resnet.h"

namespace vision {

// A ResNet, ready to run on the CPU or on one GPU.
class Network {
 public:
  // With a `gpu`, starts CUDA, and copies the weights there unless they are.
  static absl::StatusOr<Network> Make(ResNet net, std::optional<int> gpu);

  bool on_gpu() const;

  // Each class's probability, as float32[pictures, classes], for one or more
  // results of Preprocess. Thread-safe. Throws what libtorch throws.
  absl::StatusOr<tine::Tensor> Probabilities(
      absl::Span<const tine::Tensor> pictures) const;

 private:
  class Layers;
  explicit Network(std::shared_ptr<const Layers> layers)
      : layers_(std::move(layers)) {}

  std::shared_ptr<const Layers> layers_;
};

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_FORWARD_H_
