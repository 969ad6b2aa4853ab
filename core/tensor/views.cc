// The Tensor methods that make views.

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/layout.h"
#include "tine/core/tensor/tensor.h"

namespace tine {
namespace {

using internal::DimsToString;
using internal::DimVector;
using internal::TensorAccess;

struct View {
  explicit View(const Tensor& tensor)
      : base(tensor),
        shape(tensor.shape().begin(), tensor.shape().end()),
        strides(tensor.strides().begin(), tensor.strides().end()) {}

  // `skipped` is the distance in elements from the base's first to the view's.
  absl::StatusOr<Tensor> Finish(int64_t skipped = 0) const {
    const auto element = static_cast<int64_t>(DTypeSize(base.dtype()));
    return TensorAccess::Make(TensorAccess::storage(base),
                              TensorAccess::offset(base) + skipped * element,
                              base.dtype(), shape, strides);
  }

  const Tensor& base;
  DimVector shape;
  DimVector strides;
};

absl::StatusOr<int> ResolveDim(const Tensor& tensor, int dim) {
  if (dim < -tensor.rank() || dim >= tensor.rank()) {
    return absl::OutOfRangeError(
        absl::StrCat(tensor.ToString(), " has no dimension ", dim));
  }
  return dim < 0 ? dim + tensor.rank() : dim;
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Slice(int dim, int64_t start, int64_t stop,
                                     int64_t step) const {
  TINE_ASSIGN_OR_RETURN(dim, ResolveDim(*this, dim));
  if (start < 0 || start > stop || stop > shape()[dim] || step < 1) {
    return absl::OutOfRangeError(
        absl::StrCat("Cannot take [", start, ", ", stop, ") in steps of ", step,
                     " from dimension ", dim, " of ", ToString()));
  }
  View view(*this);
  view.shape[dim] = start == stop ? 0 : (stop - start - 1) / step + 1;
  if (view.shape[dim] > 1) view.strides[dim] *= step;
  return view.Finish(start * strides()[dim]);
}

absl::StatusOr<Tensor> Tensor::Select(int dim, int64_t index) const {
  TINE_ASSIGN_OR_RETURN(dim, ResolveDim(*this, dim));
  if (index < -shape()[dim] || index >= shape()[dim]) {
    return absl::OutOfRangeError(absl::StrCat(
        "Dimension ", dim, " of ", ToString(), " has no index ", index));
  }
  if (index < 0) index += shape()[dim];
  View view(*this);
  view.shape.erase(view.shape.begin() + dim);
  view.strides.erase(view.strides.begin() + dim);
  return view.Finish(index * strides()[dim]);
}

absl::StatusOr<Tensor> Tensor::Transpose(int dim0, int dim1) const {
  TINE_ASSIGN_OR_RETURN(dim0, ResolveDim(*this, dim0));
  TINE_ASSIGN_OR_RETURN(dim1, ResolveDim(*this, dim1));
  View view(*this);
  std::swap(view.shape[dim0], view.shape[dim1]);
  std::swap(view.strides[dim0], view.strides[dim1]);
  return view.Finish();
}

absl::StatusOr<Tensor> Tensor::Permute(absl::Span<const int> order) const {
  std::vector<int> dims;
  for (const int dim : order) {
    TINE_ASSIGN_OR_RETURN(dims.emplace_back(), ResolveDim(*this, dim));
  }
  std::vector<int> all(rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(dims, all)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The order [", absl::StrJoin(order, ", "),
                     "] must name each dimension of ", ToString(), " once"));
  }
  View view(*this);
  for (int dim = 0; dim < rank(); ++dim) {
    view.shape[dim] = shape()[dims[dim]];
    view.strides[dim] = strides()[dims[dim]];
  }
  return view.Finish();
}

absl::StatusOr<Tensor> Tensor::Reshape(Dims new_shape) const {
  if (!is_contiguous()) {
    return absl::FailedPreconditionError(
        "Only a contiguous tensor can be reshaped. Call Contiguous() first");
  }
  View view(*this);
  view.shape.assign(new_shape.begin(), new_shape.end());
  const auto rest = std::ranges::find(view.shape, -1);
  if (rest != view.shape.end()) *rest = 1;
  TINE_ASSIGN_OR_RETURN(size_t bytes,
                        internal::DenseBytes(dtype(), view.shape));
  if (rest != view.shape.end() && bytes > 0) {
    *rest = static_cast<int64_t>(nbytes() / bytes);
    bytes *= *rest;
  }
  // If another size is 0, any value would fit the size that is to be inferred.
  const bool ambiguous = rest != view.shape.end() && *rest != 0 && bytes == 0;
  if (bytes != nbytes() || ambiguous) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Cannot reshape ", ToString(), " to ", DimsToString(new_shape)));
  }
  view.strides = internal::RowMajorStrides(view.shape);
  return view.Finish();
}

absl::StatusOr<Tensor> Tensor::BroadcastTo(Dims new_shape) const {
  const auto mismatch = [&] {
    return absl::InvalidArgumentError(absl::StrCat(
        "Cannot broadcast ", ToString(), " to ", DimsToString(new_shape)));
  };
  if (new_shape.size() < shape().size()) return mismatch();
  View view(*this);
  view.shape.assign(new_shape.begin(), new_shape.end());
  view.strides.assign(new_shape.size(), 0);
  const size_t added = new_shape.size() - shape().size();
  for (int dim = 0; dim < rank(); ++dim) {
    if (shape()[dim] == new_shape[added + dim]) {
      view.strides[added + dim] = strides()[dim];
    } else if (shape()[dim] != 1) {
      return mismatch();
    }
  }
  return view.Finish();
}

}  // namespace tine
