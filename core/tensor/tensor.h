// A strided view of typed memory that can be handed to other processes.
//
//   auto t = tine::Tensor::Zeros({3, 5}, {.shared = true});  // A StatusOr.
//   absl::StatusOr<absl::Span<float>> values = t->values<float>();
//
// A Tensor is a handle: its copies and views refer to the same elements, and
// `const` does not protect them. A shared tensor arrives in another process as
// the same memory; a private one arrives as a copy. A GPU tensor is always
// shared. Work on it is queued on the current stream (see core/cuda/stream.h),
// and a call blocks only if it copies to or from the host or another GPU.
//
// Any number of threads may use one Tensor's const methods, and send it. Access
// to the elements is theirs to synchronize.

#ifndef TINE_CORE_TENSOR_TENSOR_H_
#define TINE_CORE_TENSOR_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tine/core/memory/device.h"
#include "tine/core/tensor/dtype.h"

namespace tine {

namespace internal {
class Storage;
struct TensorAccess;
}  // namespace internal

// Sizes or strides, outermost first. Strides count elements, not bytes.
using Dims = absl::Span<const int64_t>;

// Past either limit, making or receiving a tensor is kResourceExhausted.
inline constexpr int kMaxTensorRank = 32;
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 46;

struct TensorOptions {
  DType dtype = DType::kFloat32;
  // Other processes that are sent the tensor get the same memory.
  bool shared = false;
  // A private tensor, built in a recycled buffer. Returning it from a task, or
  // moving its last handle into a channel, hands it over with no copy.
  bool recycled = false;
  // A GPU starts CUDA, and makes `shared` and `recycled` moot.
  Device device = Device::Cpu();
  // For the CPU: as if by Pin().
  bool pinned = false;
};

struct WrapOptions {
  DType dtype = DType::kFloat32;
  // Row-major if empty.
  std::vector<int64_t> strides = {};
  bool writable = true;
  // Released when the last view is gone. Without one, you keep the memory
  // alive for that long.
  std::shared_ptr<const void> owner = nullptr;
  // Where the memory is. GPU memory that has been sent must last until its
  // receivers let go too. `owner` is kept that long, and may be released on
  // another thread; without one, see cuda::WaitForBorrowers.
  Device device = Device::Cpu();
};

class Tensor {
 public:
  // A float32 tensor of shape [0]. A moved-from Tensor is like it.
  Tensor() = default;

  // New row-major tensors. Empty leaves the elements unspecified.
  static absl::StatusOr<Tensor> Empty(Dims shape, TensorOptions options = {});
  static absl::StatusOr<Tensor> Zeros(Dims shape, TensorOptions options = {});
  // Copies `values`, in row-major order. Name T, which gives the dtype:
  // FromValues<float>({2, 2}, {1, 2, 3, 4}).
  template <typename T>
  static absl::StatusOr<Tensor> FromValues(Dims shape,
                                           absl::Span<const T> values,
                                           TensorOptions options = {}) {
    options.dtype = DTypeOf<T>();
    return FromBytes(shape, values.data(), values.size(), options);
  }
  // Views your memory, which is aligned to its elements, without copying. The
  // tensor is private unless that memory is a GPU's or a shared tensor's.
  static absl::StatusOr<Tensor> Wrap(void* data, Dims shape,
                                     WrapOptions options = {});

  DType dtype() const { return body().dtype; }
  Dims shape() const { return body().shape; }
  Dims strides() const { return body().strides; }
  int rank() const { return static_cast<int>(shape().size()); }
  // The number of elements, and their size in bytes.
  int64_t size() const { return body().size; }
  size_t nbytes() const { return size() * DTypeSize(dtype()); }
  Device device() const;
  bool is_shared() const;
  bool is_writable() const;
  // Whether this process has page-locked the memory; see Pin.
  bool is_pinned() const;
  // Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const;
  // Such as "float32[3, 5]".
  std::string ToString() const;
  // For absl::StrCat, StrFormat's %v and Abseil's logging.
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Tensor& tensor) {
    sink.Append(tensor.ToString());
  }

  // The elements. An error unless they are on the CPU, contiguous, of type T,
  // and writable or T is const. The span lasts as long as any view does.
  template <typename T>
  absl::StatusOr<absl::Span<T>> values() const {
    absl::Status status = CheckValues(DTypeOf<T>(), !std::is_const_v<T>);
    if (!status.ok()) return status;
    return absl::Span<T>(static_cast<T*>(raw_data()), size());
  }
  // A copy of the elements in row-major order, whatever the strides and device.
  template <typename T>
  absl::StatusOr<std::vector<T>> ToVector() const {
    absl::StatusOr<Tensor> dense = To(Device::Cpu());
    if (dense.ok()) dense = dense->Contiguous();
    if (!dense.ok()) return dense.status();
    absl::StatusOr<absl::Span<const T>> span = dense->values<const T>();
    if (!span.ok()) return span.status();
    return std::vector<T>(span->begin(), span->end());
  }
  // The address of the first element, unchecked.
  void* raw_data() const { return body().data; }

  // Views. A negative `dim` or `index` counts from the end.

  // Indices start, start + step, ... below stop. 0 <= start <= stop <= size.
  absl::StatusOr<Tensor> Slice(int dim, int64_t start, int64_t stop,
                               int64_t step = 1) const;
  // One index of `dim`, without that dimension.
  absl::StatusOr<Tensor> Select(int dim, int64_t index) const;
  absl::StatusOr<Tensor> Transpose(int dim0, int dim1) const;
  // Dimension i of the view is dimension order[i] of this tensor.
  absl::StatusOr<Tensor> Permute(absl::Span<const int> order) const;
  // Needs a contiguous tensor. One size may be -1, for "the rest".
  absl::StatusOr<Tensor> Reshape(Dims shape) const;
  // Repeats dimensions of size 1, and adds leading ones, with a stride of 0.
  absl::StatusOr<Tensor> BroadcastTo(Dims shape) const;

  // Copies.

  // A writable, contiguous copy on the same device; private, on the CPU.
  absl::StatusOr<Tensor> Clone() const;
  // This tensor if it is contiguous, else Clone().
  absl::StatusOr<Tensor> Contiguous() const;
  // This tensor if it has that dtype, else a converted copy. Floats become
  // integers by truncation, and saturate. Nothing converts to float8.
  absl::StatusOr<Tensor> Cast(DType dtype) const;
  // This tensor if it is on that device, else a contiguous copy there.
  absl::StatusOr<Tensor> To(Device device) const;
  // The same values in page-locked memory, which a GPU copies fastest. Shared
  // and recycled memory is locked where it is, once however often it is reused;
  // any other is copied to a recycled buffer. Starts CUDA. With no GPU, and for
  // a tensor on one, it gives this tensor as it is.
  absl::StatusOr<Tensor> Pin() const;
  // Overwrites the elements with those of a tensor of the same shape and dtype,
  // on any device.
  absl::Status CopyFrom(const Tensor& source) const;

 private:
  friend struct internal::TensorAccess;

  // Immutable, so that a copy of the handle is one count.
  struct Body {
    std::shared_ptr<internal::Storage> storage;
    std::byte* data = nullptr;
    DType dtype = DType::kFloat32;
    int64_t size = 0;
    Dims shape;
    Dims strides;
  };

  static const Body& EmptyBody();
  const Body& body() const { return body_ ? *body_ : EmptyBody(); }

  static absl::StatusOr<Tensor> FromBytes(Dims shape, const void* values,
                                          size_t count, TensorOptions options);
  absl::Status CheckValues(DType wanted, bool to_write) const;

  std::shared_ptr<const Body> body_;
};

}  // namespace tine

#endif  // TINE_CORE_TENSOR_TENSOR_H_
