#include "tine/examples/jobs/classify_images/winograd.h"

#include <algorithm>

// Sanitizers are not yet running when the loader picks a clone.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VISION_WIDEST_VECTORS [[gnu::target_clones("avx2", "default")]]
#else
#define VISION_WIDEST_VECTORS
#endif

namespace vision::winograd {
namespace {

// NOLINTNEXTLINE(modernize-use-using): Clang drops an alias's alignment.
typedef float Lanes __attribute__((vector_size(kLanes * sizeof(float)),
                                   aligned(sizeof(float)), may_alias));

[[gnu::always_inline]] inline const Lanes* LanesAt(const float* address) {
  return reinterpret_cast<const Lanes*>(address);
}
[[gnu::always_inline]] inline Lanes* LanesAt(float* address) {
  return reinterpret_cast<Lanes*>(address);
}

// Each of these transforms one axis: `in` and `out` advance by their steps.

[[gnu::always_inline]] inline void WeightAxis(const Lanes* in, int64_t in_step,
                                              Lanes* out, int64_t out_step) {
  const Lanes a = in[0], b = in[in_step], c = in[2 * in_step];
  out[0] = a / 4;
  out[out_step] = (a + c + b) / -6;
  out[2 * out_step] = (a + c - b) / -6;
  out[3 * out_step] = (a + 4 * c + 2 * b) / 24;
  out[4 * out_step] = (a + 4 * c - 2 * b) / 24;
  out[5 * out_step] = c;
}

[[gnu::always_inline]] inline void InputAxis(const Lanes* in, int64_t in_step,
                                             Lanes* out, int64_t out_step) {
  const Lanes a = in[0], b = in[in_step], c = in[2 * in_step];
  const Lanes d = in[3 * in_step], e = in[4 * in_step], f = in[5 * in_step];
  out[0] = 4 * a - 5 * c + e;
  out[out_step] = (e - 4 * c) + (d - 4 * b);
  out[2 * out_step] = (e - 4 * c) - (d - 4 * b);
  out[3 * out_step] = (e - c) + 2 * (d - b);
  out[4 * out_step] = (e - c) - 2 * (d - b);
  out[5 * out_step] = 4 * b - 5 * d + f;
}

[[gnu::always_inline]] inline void OutputAxis(const Lanes* in, int64_t in_step,
                                              Lanes* out, int64_t out_step) {
  const Lanes a = in[0], b = in[in_step], c = in[2 * in_step];
  const Lanes d = in[3 * in_step], e = in[4 * in_step], f = in[5 * in_step];
  out[0] = a + (b + c) + (d + e);
  out[out_step] = (b - c) + 2 * (d - e);
  out[2 * out_step] = (b + c) + 4 * (d + e);
  out[3 * out_step] = (b - c) + 8 * (d - e) + f;
}

// The top left corner of a tile's 4x4 outputs.
struct Corner {
  Corner(const Shape& shape, int64_t tile) {
    const int64_t across = (shape.width + 3) / 4;
    const int64_t down = (shape.height + 3) / 4;
    x = tile % across * 4;
    y = tile / across % down * 4;
    pixel = (tile / across / down * shape.height + y) * shape.width + x;
  }
  int64_t x;
  int64_t y;
  int64_t pixel;
};

}  // namespace

VISION_WIDEST_VECTORS
void TransformWeights(const float* weights, int64_t pairs, float* filters) {
  const int64_t step = pairs / kLanes;
  for (int64_t i = 0; i < step; ++i) {
    Lanes half[6 * 3];
    for (int64_t x = 0; x < 3; ++x) {
      WeightAxis(LanesAt(weights) + x * step + i, 3 * step, half + x, 3);
    }
    for (int64_t y = 0; y < 6; ++y) {
      WeightAxis(half + 3 * y, 1, LanesAt(filters) + 6 * y * step + i, step);
    }
  }
}

VISION_WIDEST_VECTORS
void TransformInput(const float* maps, const Shape& shape, float* tiles) {
  const int64_t step = shape.channels / kLanes;
  for (int64_t tile = 0; tile < shape.tiles(); ++tile) {
    const Corner corner(shape, tile);
    // A patch reaches one pixel past its outputs. Outside the map is zero.
    const int64_t top = corner.y == 0 ? 1 : 0;
    const int64_t left = corner.x == 0 ? 1 : 0;
    const int64_t bottom = std::min<int64_t>(6, shape.height - corner.y + 1);
    const int64_t right = std::min<int64_t>(6, shape.width - corner.x + 1);
    const bool is_inside = top + left == 0 && bottom + right == 12;
    const int64_t origin = (corner.pixel - shape.width - 1) * step;
    Lanes padded[kPoints] = {};
    for (int64_t i = 0; i < step; ++i) {
      Lanes half[kPoints];
      for (int64_t y = 0; y < 6; ++y) {
        const int64_t row = origin + y * shape.width * step + i;
        if (is_inside) {
          InputAxis(LanesAt(maps) + row, step, half + 6 * y, 1);
          continue;
        }
        for (int64_t x = left; y >= top && y < bottom && x < right; ++x) {
          padded[6 * y + x] = LanesAt(maps)[row + x * step];
        }
        InputAxis(padded + 6 * y, 1, half + 6 * y, 1);
      }
      Lanes* out = LanesAt(tiles) + tile * kPoints * step + i;
      for (int64_t x = 0; x < 6; ++x) {
        InputAxis(half + x, 6, out + x * step, 6 * step);
      }
    }
  }
}

VISION_WIDEST_VECTORS
void TransformOutput(const float* products, const Shape& shape,
                     const float* bias, const float* shortcut, float* maps) {
  const int64_t step = shape.channels / kLanes;
  for (int64_t tile = 0; tile < shape.tiles(); ++tile) {
    const Corner corner(shape, tile);
    const int64_t height = std::min<int64_t>(4, shape.height - corner.y);
    const int64_t width = std::min<int64_t>(4, shape.width - corner.x);
    for (int64_t i = 0; i < step; ++i) {
      const Lanes* in = LanesAt(products) + tile * kPoints * step + i;
      Lanes half[4 * 6];
      for (int64_t x = 0; x < 6; ++x) {
        OutputAxis(in + x * step, 6 * step, half + x, 6);
      }
      for (int64_t y = 0; y < height; ++y) {
        Lanes row[4];
        OutputAxis(half + 6 * y, 1, row, 1);
        for (int64_t x = 0; x < width; ++x) {
          const int64_t at = (corner.pixel + y * shape.width + x) * step + i;
          Lanes sum = row[x] + LanesAt(bias)[i];
          if (shortcut != nullptr) sum += LanesAt(shortcut)[at];
          LanesAt(maps)[at] = sum < 0 ? Lanes{} : sum;
        }
      }
    }
  }
}

}  // namespace vision::winograd
