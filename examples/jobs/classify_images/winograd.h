// The transforms of Winograd's F(4x4, 3x3), which turn a 3x3 convolution with
// stride 1 and padding 1 into 36 matrix products, with a quarter of the
// multiplications. See Lavin and Gray, "Fast Algorithms for Convolutional
// Neural Networks".
//
//   products[:, p, :] = tiles[:, p, :] x filters[p], for each point p.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_WINOGRAD_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_WINOGRAD_H_

#include <cstdint>

namespace vision::winograd {

inline constexpr int64_t kPoints = 36;
// Channels come in multiples of this.
inline constexpr int64_t kLanes = 8;

// Of contiguous, channels-last feature maps.
struct Shape {
  int64_t batch = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;

  int64_t tiles() const {
    return batch * ((height + 3) / 4) * ((width + 3) / 4);
  }
};

// From weights[3, 3, inputs, outputs] to filters[kPoints, inputs, outputs].
// `pairs` is inputs * outputs.
void TransformWeights(const float* weights, int64_t pairs, float* filters);

// Fills tiles[shape.tiles(), kPoints, shape.channels].
void TransformInput(const float* maps, const Shape& shape, float* tiles);

// Fills `maps` from `products`, which is laid out as the tiles are, with the
// ReLU of: the convolution, plus `bias`, plus `shortcut` if it is not null.
void TransformOutput(const float* products, const Shape& shape,
                     const float* bias, const float* shortcut, float* maps);

}  // namespace vision::winograd

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_WINOGRAD_H_
