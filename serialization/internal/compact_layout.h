// Finds how to copy a broadcast view without copying the elements that it
// repeats.

#ifndef TINE_SERIALIZATION_INTERNAL_COMPACT_LAYOUT_H_
#define TINE_SERIALIZATION_INTERNAL_COMPACT_LAYOUT_H_

#include "tine/core/tensor/internal/layout.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// A view, split into the elements to copy and the strides that restore it.
struct CompactLayout {
  // The view, with each dimension of stride 0 cut to one index.
  Tensor distinct;
  // The strides that show a dense copy of `distinct` in the view's shape.
  DimVector strides;
  bool has_repeats = false;
};

CompactLayout Compact(const Tensor& view);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_COMPACT_LAYOUT_H_
