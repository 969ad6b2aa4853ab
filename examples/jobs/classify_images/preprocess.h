// From a picture to a network's input, as torchvision's Resize, CenterCrop and
// Normalize do it for a Pillow image.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_PREPROCESS_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_PREPROCESS_H_

#include <tuple>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/examples/jobs/classify_images/picture.h"

namespace vision {

// The defaults are those of timm's a1_in1k models.
struct Preprocessing {
  // The shorter side after resizing.
  int resize = 235;
  // The side of the central square that is kept: from 1 to `resize`.
  int crop = 224;
  // Else bilinear.
  bool bicubic = true;

  static constexpr auto kTineFields = std::tuple(
      &Preprocessing::resize, &Preprocessing::crop, &Preprocessing::bicubic);
};

// Gives float32[crop, crop, 3], normalized by ImageNet's mean and deviation.
// With `recycled`, another process can be handed it without a copy.
absl::StatusOr<tine::Tensor> Preprocess(const Picture& picture,
                                        const Preprocessing& steps,
                                        bool recycled = false);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_PREPROCESS_H_
