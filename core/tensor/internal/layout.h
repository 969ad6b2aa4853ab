// Arithmetic on shapes and strides. It checks for overflow, since the numbers
// may come from a file or another process.

#ifndef TINE_CORE_TENSOR_INTERNAL_LAYOUT_H_
#define TINE_CORE_TENSOR_INTERNAL_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/dtype.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

using DimVector = absl::InlinedVector<int64_t, 6>;

// The bytes in a dense tensor. kInvalidArgument for a negative size or unknown
// dtype, and kResourceExhausted past the limits in tensor.h.
absl::StatusOr<size_t> DenseBytes(DType dtype, Dims shape);

// The strides of a dense tensor, in elements. DenseBytes must accept `shape`.
DimVector RowMajorStrides(Dims shape);

// The bytes that a view can touch, relative to its first element.
struct Extent {
  int64_t begin = 0;  // 0 or less.
  int64_t end = 0;
};
absl::StatusOr<Extent> ExtentOf(DType dtype, Dims shape, Dims strides);

// Formats `dims` for a message, such as "[3, 5]".
std::string DimsToString(Dims dims);

}  // namespace tine::internal

#endif  // TINE_CORE_TENSOR_INTERNAL_LAYOUT_H_
