// Sharing CPU tensors with programs that tine did not launch, by a descriptor
// and a layout. Between tine's processes, just send the tensor.
//
// The memory lasts while any process has the descriptor or a mapping of it, so
// either side may exit first. The two must order their writes themselves.

#ifndef TINE_CORE_TENSOR_CPU_IPC_H_
#define TINE_CORE_TENSOR_CPU_IPC_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/fd.h"
#include "tine/core/tensor/dtype.h"
#include "tine/core/tensor/tensor.h"

namespace tine {

// Where a tensor's elements lie in a file.
struct TensorLayout {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape = {};
  // In elements, where NumPy's are in bytes. Row-major if empty.
  std::vector<int64_t> strides = {};
  // Of the first element, from the start of the file.
  int64_t byte_offset = 0;
};

struct ExportedTensor {
  // Close-on-exec. It cannot be written through unless the tensor is writable.
  Fd fd;
  TensorLayout layout = {};
};

// For a shared tensor on the CPU that has elements. The descriptor is that of
// the whole file, in which other tensors may lie too.
absl::StatusOr<ExportedTensor> ExportSharedTensor(const Tensor& tensor);

// A shared tensor over the memfd `fd`, which stays yours to close. It is
// read-only if the descriptor is, or if the file is sealed against writing.
// This seals the file against shrinking, which would be a SIGBUS here. Errors:
//   kFailedPrecondition: the file lacks that seal, and cannot be given it.
//   kInvalidArgument: `fd` is not a file that is open for reading, or an
//     element is misaligned or outside the file.
//   kResourceExhausted: the layout is past the limits in tensor.h.
absl::StatusOr<Tensor> OpenSharedTensor(int fd, const TensorLayout& layout);

}  // namespace tine

#endif  // TINE_CORE_TENSOR_CPU_IPC_H_
