// Runs a ResNet with libtorch, whose headers stay out of this one.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_FORWARD_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_FORWARD_H_

#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/examples/jobs/classify_images/resnet.h"

namespace vision {

// Each class's probability, as float32[pictures, classes], for one or more
// results of Preprocess. Thread-safe. Throws what libtorch throws.
absl::StatusOr<tine::Tensor> Probabilities(
    const ResNet& net, const std::vector<tine::Tensor>& pictures);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_FORWARD_H_
