#include "tine/core/tensor/internal/gpu_copy.h"

#include <cstddef>

#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/strided_copy.h"

namespace tine::internal {

GpuPointer FirstOf(const Tensor& tensor) {
  return {*TensorAccess::storage(tensor),
          static_cast<std::byte*>(tensor.raw_data())};
}

absl::Status CopyWithGpu(const Tensor& to, const Tensor& from) {
  if (to.size() == 0) return absl::OkStatus();
  if (to.device() == from.device()) {
    const size_t element = DTypeSize(to.dtype());
    return CopyWithinGpu(
        FirstOf(to), FirstOf(from),
        PlanCopy(to.strides(), from.strides(), to.shape(), element), element);
  }
  // A copy between two GPUs goes through the host, which works whether or not
  // they have peer access.
  if (to.device().is_cuda() && from.device().is_cuda()) {
    TINE_ASSIGN_OR_RETURN(const Tensor staged, from.To(Device::Cpu()));
    return CopyWithGpu(to, staged);
  }
  // Only contiguous bytes are copied between the host and a GPU, so a strided
  // tensor goes through a contiguous temporary.
  if (!to.is_contiguous()) {
    TINE_ASSIGN_OR_RETURN(const Tensor staged, from.To(to.device()));
    return to.CopyFrom(staged);
  }
  TINE_ASSIGN_OR_RETURN(const Tensor dense, from.Contiguous());
  if (to.device().is_cuda()) {
    return CopyToGpu(FirstOf(to), dense.raw_data(), to.nbytes());
  }
  return CopyFromGpu(to.raw_data(), FirstOf(dense), to.nbytes());
}

}  // namespace tine::internal
