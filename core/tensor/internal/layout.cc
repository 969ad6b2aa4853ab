#include "tine/core/tensor/internal/layout.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

absl::Status TooLarge(Dims shape) {
  return absl::ResourceExhaustedError(
      absl::StrCat("A tensor of shape ", DimsToString(shape),
                   " is past the limit of 64 TiB"));
}

}  // namespace

absl::StatusOr<size_t> DenseBytes(DType dtype, Dims shape) {
  if (shape.size() > kMaxTensorRank) {
    return absl::ResourceExhaustedError(
        absl::StrCat("A tensor of ", shape.size(),
                     " dimensions is past the limit of ", kMaxTensorRank));
  }
  auto bytes = static_cast<int64_t>(DTypeSize(dtype));
  if (bytes == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("Unknown dtype ", static_cast<int>(dtype)));
  }
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The shape ", DimsToString(shape), " has a negative size"));
    }
    // The other sizes of an empty tensor are checked too, since its strides are
    // their products.
    empty |= size == 0;
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return TooLarge(shape);
    }
  }
  return empty ? 0 : static_cast<size_t>(bytes);
}

DimVector RowMajorStrides(Dims shape) {
  DimVector strides(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

absl::StatusOr<Extent> ExtentOf(DType dtype, Dims shape, Dims strides) {
  TINE_ASSIGN_OR_RETURN(const size_t bytes, DenseBytes(dtype, shape));
  if (strides.size() != shape.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("The strides ", DimsToString(strides),
                     " do not fit the shape ", DimsToString(shape)));
  }
  const auto element = static_cast<int64_t>(DTypeSize(dtype));
  Extent extent{.end = element};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    // The stride is bounded even if the size is 0 or 1 and no element uses it,
    // since making a view does arithmetic on it.
    const int64_t steps = std::max<int64_t>(shape[dim] - 1, 1);
    int64_t reach = 0;
    if (__builtin_mul_overflow(strides[dim], steps * element, &reach) ||
        reach > kMaxTensorBytes || reach < -kMaxTensorBytes) {
      return TooLarge(shape);
    }
    if (shape[dim] > 1) (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return bytes == 0 ? Extent{} : extent;
}

std::string DimsToString(Dims dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

}  // namespace tine::internal
