#include "tine/examples/jobs/classify_images/preprocess.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace vision {
namespace {

constexpr float kMean[] = {0.485F, 0.456F, 0.406F};
constexpr float kDeviation[] = {0.229F, 0.224F, 0.225F};

// Pillow resamples across and then down, in fixed point with this many bits of
// fraction, and rounds to bytes after each. The same steps give the same bytes.
constexpr int kFractionBits = 22;
constexpr int32_t kOne = 1 << kFractionBits;

uint8_t ToByte(int32_t sum) {
  return std::clamp((sum + kOne / 2) >> kFractionBits, 0, 255);
}

// The triangle, or Keys's cubic with a = -1/2.
double Kernel(bool bicubic, double distance) {
  const double x = std::abs(distance);
  if (!bicubic) return std::max(1 - x, 0.0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// What one output pixel takes from the input, along one axis.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

// Only for the pixels that the crop keeps, so a panorama costs no more.
std::vector<Taps> TapsAlong(int side, int shorter_side,
                            const Preprocessing& steps) {
  const int64_t resized = int64_t{steps.resize} * side / shorter_side;
  // Halves go to the even number, as in Python.
  const double margin =
      std::nearbyint(static_cast<double>(resized - steps.crop) / 2);
  const double scale = side / static_cast<double>(resized);
  const double stretch = std::max(scale, 1.0);
  const double reach = (steps.bicubic ? 2 : 1) * stretch;
  std::vector<Taps> all(steps.crop);
  for (int i = 0; i < steps.crop; ++i) {
    const double centre = (margin + i + 0.5) * scale;
    const int first = std::max<int>(std::lround(centre - reach), 0);
    const int end = std::min<int>(std::lround(centre + reach), side);
    const auto weight = [&](int pixel) {
      return Kernel(steps.bicubic, (pixel + 0.5 - centre) / stretch);
    };
    double total = 0;
    for (int pixel = first; pixel < end; ++pixel) total += weight(pixel);
    all[i].first = first;
    for (int pixel = first; pixel < end; ++pixel) {
      all[i].weights.push_back(
          static_cast<int32_t>(std::lround(weight(pixel) / total * kOne)));
    }
  }
  return all;
}

// Resamples `height` rows of the picture, from `top`.
std::vector<uint8_t> ResampleAcross(const Picture& picture, int top, int height,
                                    const std::vector<Taps>& columns) {
  std::vector<uint8_t> bytes(3 * columns.size() * height);
  uint8_t* out = bytes.data();
  const ptrdiff_t step = picture.column_step();
  for (int y = top; y < top + height; ++y) {
    for (const Taps& taps : columns) {
      const uint8_t* in = picture.at(taps.first, y);
      int32_t red = 0;
      int32_t green = 0;
      int32_t blue = 0;
      ptrdiff_t offset = 0;
      for (const int32_t weight : taps.weights) {
        red += weight * in[offset];
        green += weight * in[offset + 1];
        blue += weight * in[offset + 2];
        offset += step;
      }
      *out++ = ToByte(red);
      *out++ = ToByte(green);
      *out++ = ToByte(blue);
    }
  }
  return bytes;
}

}  // namespace

absl::StatusOr<tine::Tensor> Preprocess(const Picture& picture,
                                        const Preprocessing& steps,
                                        bool recycled) {
  absl::StatusOr<tine::Tensor> result =
      tine::Tensor::Empty({steps.crop, steps.crop, 3}, {.recycled = recycled});
  if (!result.ok()) return result;
  const int shorter = std::min(picture.width(), picture.height());
  const std::vector<Taps> rows = TapsAlong(picture.height(), shorter, steps);
  const int top = rows.front().first;
  const int end =
      rows.back().first + static_cast<int>(rows.back().weights.size());
  const std::vector<uint8_t> narrowed = ResampleAcross(
      picture, top, end - top, TapsAlong(picture.width(), shorter, steps));

  float normalized[3][256];
  for (int colour = 0; colour < 3; ++colour) {
    for (int byte = 0; byte < 256; ++byte) {
      normalized[colour][byte] =
          (static_cast<float>(byte) / 255 - kMean[colour]) / kDeviation[colour];
    }
  }
  auto* out = static_cast<float*>(result->raw_data());
  const size_t width = size_t{3} * steps.crop;
  std::vector<int32_t> sums(width);
  for (const Taps& taps : rows) {
    std::ranges::fill(sums, 0);
    const uint8_t* in = &narrowed[(taps.first - top) * width];
    for (const int32_t weight : taps.weights) {
      for (size_t i = 0; i < width; ++i) sums[i] += weight * in[i];
      in += width;
    }
    for (size_t i = 0; i < width; ++i) {
      *out++ = normalized[i % 3][ToByte(sums[i])];
    }
  }
  return result;
}

}  // namespace vision
