// Gives tine's own code the private parts of Tensor: reading a tensor's
// storage, and making a tensor over a storage.

#ifndef TINE_CORE_TENSOR_INTERNAL_ACCESS_H_
#define TINE_CORE_TENSOR_INTERNAL_ACCESS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

struct TensorAccess {
  // Makes a view of `storage`, after checking that every element is aligned and
  // lies inside it. `storage` may be null if there are no elements. `offset` is
  // in bytes.
  static absl::StatusOr<Tensor> Make(StoragePtr storage, int64_t offset,
                                     DType dtype, Dims shape, Dims strides);
  // Like Make, with row-major strides.
  static absl::StatusOr<Tensor> MakeDense(StoragePtr storage, int64_t offset,
                                          DType dtype, Dims shape);

  static const StoragePtr& storage(const Tensor& tensor) {
    return tensor.body().storage;
  }
  // The bytes from the start of the storage to the tensor's first element.
  static int64_t offset(const Tensor& tensor) {
    const StoragePtr& memory = storage(tensor);
    return memory ? tensor.body().data - memory->data() : 0;
  }
  // Whether this Tensor object is the only reference to its storage.
  static bool IsSoleOwner(const Tensor& tensor) {
    return tensor.body_.use_count() == 1 && storage(tensor).use_count() == 1;
  }
};

}  // namespace tine::internal

#endif  // TINE_CORE_TENSOR_INTERNAL_ACCESS_H_
