// Making, describing and copying tensors.

#include "tine/core/tensor/tensor.h"

#include <cstring>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/memory/internal/heap.h"
#include "tine/core/memory/internal/mapped_storage.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/memory/internal/recycler.h"
#include "tine/core/memory/internal/shared_allocator.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/gpu_copy.h"
#include "tine/core/tensor/internal/layout.h"
#include "tine/core/tensor/internal/strided_copy.h"

namespace tine {
namespace {

using internal::Allocation;
using internal::StoragePtr;
using internal::TensorAccess;

// A read-only view of a shared storage, for when Wrap is given tine's own
// shared memory as const.
class ReadOnlyStorage final : public internal::Storage {
 public:
  explicit ReadOnlyStorage(StoragePtr shared)
      : Storage(shared->data(), shared->size()), shared_(std::move(shared)) {}

  Device device() const override { return shared_->device(); }
  bool shared() const override { return true; }
  const internal::Mapping* pages() const override { return shared_->pages(); }
  absl::Status CheckReadable() const override {
    return shared_->CheckReadable();
  }
  StoragePtr LendWhole() const override {
    const StoragePtr whole = shared_->LendWhole();
    return whole ? whole : shared_;
  }
  absl::Status CheckWritable() const override {
    return absl::FailedPreconditionError(
        "The tensor was wrapped as read-only. Read it with values<const T>(), "
        "or Clone() it to write");
  }
  absl::StatusOr<internal::Handle> Export() const override {
    return shared_->Export();
  }

 private:
  StoragePtr shared_;
};

absl::StatusOr<Allocation> AllocateOnGpu(size_t bytes,
                                         const TensorOptions& options,
                                         bool zeroed) {
  if (options.pinned) {
    return absl::InvalidArgumentError(
        "Only host memory can be pinned. Set only one of pinned and device");
  }
  TINE_ASSIGN_OR_RETURN(StoragePtr storage,
                        internal::AllocateOnGpu(options.device.index(), bytes));
  if (zeroed && bytes > 0) {
    TINE_RETURN_IF_ERROR(
        internal::ZeroOnGpu({*storage, storage->data()}, bytes));
  }
  return Allocation{std::move(storage)};
}

absl::StatusOr<Allocation> AllocatePinned(size_t bytes, bool shared,
                                          bool zeroed) {
  // Pinned memory does not come from a slab, since the whole slab would be
  // page-locked.
  TINE_ASSIGN_OR_RETURN(
      StoragePtr storage,
      shared ? internal::CreateSharedStorage(bytes)
             : internal::AcquireBuffer(bytes, internal::OnFork::kKeep));
  TINE_RETURN_IF_ERROR(internal::PinMapping(*storage->pages()));
  if (zeroed && !shared) std::memset(storage->data(), 0, bytes);
  return Allocation{std::move(storage)};
}

absl::StatusOr<Allocation> Allocate(size_t bytes, const TensorOptions& options,
                                    bool zeroed) {
  if (options.device.is_cuda()) return AllocateOnGpu(bytes, options, zeroed);
  if (options.shared && options.recycled) {
    return absl::InvalidArgumentError(
        "A recycled tensor is private. Set only one of shared and recycled");
  }
  if (bytes == 0) return Allocation{};
  if (options.pinned) {
    TINE_ASSIGN_OR_RETURN(const bool has_gpu, internal::CanPin());
    if (has_gpu) return AllocatePinned(bytes, options.shared, zeroed);
  }
  if (options.shared) return internal::AllocateShared(bytes);
  // Below this size, copying into the message is cheaper than a lease.
  if (options.recycled && bytes > internal::kLargestSlabPiece &&
      !internal::LeasesAreExhausted()) {
    TINE_ASSIGN_OR_RETURN(
        StoragePtr buffer,
        internal::AcquireBuffer(bytes, internal::OnFork::kKeep));
    if (zeroed) std::memset(buffer->data(), 0, bytes);
    return Allocation{std::move(buffer)};
  }
  TINE_ASSIGN_OR_RETURN(StoragePtr heap, internal::AllocateHeap(bytes, zeroed));
  return Allocation{std::move(heap)};
}

absl::StatusOr<Tensor> Create(Dims shape, const TensorOptions& options,
                              bool zeroed) {
  TINE_ASSIGN_OR_RETURN(const size_t bytes,
                        internal::DenseBytes(options.dtype, shape));
  TINE_ASSIGN_OR_RETURN(Allocation place, Allocate(bytes, options, zeroed));
  return TensorAccess::MakeDense(std::move(place.storage),
                                 static_cast<int64_t>(place.offset),
                                 options.dtype, shape);
}

absl::Status CheckWritable(const Tensor& tensor) {
  const StoragePtr& storage = TensorAccess::storage(tensor);
  return storage ? storage->CheckWritable() : absl::OkStatus();
}

bool IsBroadcast(const Tensor& tensor) {
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape()[dim] > 1 && tensor.strides()[dim] == 0) {
      return tensor.size() > 0;
    }
  }
  return false;
}

bool MayOverlap(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) return false;
  const auto range = [](const Tensor& tensor) {
    const internal::Extent extent =
        *internal::ExtentOf(tensor.dtype(), tensor.shape(), tensor.strides());
    const auto first = reinterpret_cast<intptr_t>(tensor.raw_data());
    return std::pair(first + extent.begin, first + extent.end);
  };
  const auto [a_begin, a_end] = range(a);
  const auto [b_begin, b_end] = range(b);
  return a_begin < b_end && b_begin < a_end;
}

constexpr int64_t kEmptyShape[] = {0};
constexpr int64_t kEmptyStrides[] = {1};

// The body that all default-constructed tensors share, never destroyed. It is a
// template because Tensor::Body is private. It is not a function's static
// variable, whose initialization lock a fork can copy while it is held.
template <typename Body>
union ImmortalEmpty {
  constexpr ImmortalEmpty()
      : body{.storage = nullptr,
             .shape = kEmptyShape,
             .strides = kEmptyStrides} {}
  ~ImmortalEmpty() {}
  Body body;
};
template <typename Body>
constinit ImmortalEmpty<Body> immortal_empty;

}  // namespace

const Tensor::Body& Tensor::EmptyBody() { return immortal_empty<Body>.body; }

absl::StatusOr<Tensor> Tensor::Empty(Dims shape, TensorOptions options) {
  return Create(shape, options, /*zeroed=*/false);
}

absl::StatusOr<Tensor> Tensor::Zeros(Dims shape, TensorOptions options) {
  return Create(shape, options, /*zeroed=*/true);
}

absl::StatusOr<Tensor> Tensor::FromBytes(Dims shape, const void* values,
                                         size_t count, TensorOptions options) {
  TINE_ASSIGN_OR_RETURN(const size_t bytes,
                        internal::DenseBytes(options.dtype, shape));
  if (bytes / DTypeSize(options.dtype) != count) {
    return absl::InvalidArgumentError(
        absl::StrCat(count, " values do not make a tensor of shape ",
                     internal::DimsToString(shape)));
  }
  TINE_ASSIGN_OR_RETURN(Tensor tensor, Empty(shape, options));
  if (bytes == 0) return tensor;
  if (options.device.is_cuda()) {
    TINE_RETURN_IF_ERROR(
        internal::CopyToGpu(internal::FirstOf(tensor), values, bytes));
  } else {
    std::memcpy(tensor.raw_data(), values, bytes);
  }
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Wrap(void* data, Dims shape,
                                    WrapOptions options) {
  TINE_RETURN_IF_ERROR(internal::DenseBytes(options.dtype, shape).status());
  const internal::DimVector dense = internal::RowMajorStrides(shape);
  const Dims strides = options.strides.empty() ? Dims(dense) : options.strides;
  TINE_ASSIGN_OR_RETURN(const internal::Extent extent,
                        internal::ExtentOf(options.dtype, shape, strides));
  const auto bytes = static_cast<size_t>(extent.end - extent.begin);
  if (bytes == 0) {
    if (options.device.is_cuda()) {
      return Empty(shape, {.dtype = options.dtype, .device = options.device});
    }
    return TensorAccess::Make(nullptr, 0, options.dtype, shape, strides);
  }
  if (data == nullptr) {
    return absl::InvalidArgumentError("Cannot wrap a null pointer");
  }
  auto* first = static_cast<std::byte*>(data);
  StoragePtr storage;
  if (options.device.is_cuda()) {
    TINE_ASSIGN_OR_RETURN(
        storage,
        internal::WrapGpuMemory(options.device.index(), first + extent.begin,
                                bytes, options.writable, options.owner));
  } else {
    storage = internal::FindSharedStorage(first + extent.begin, bytes);
  }
  if (storage == nullptr) {
    storage =
        internal::BorrowHostMemory(first + extent.begin, bytes,
                                   options.writable, std::move(options.owner));
  } else if (!options.writable && storage->CheckWritable().ok()) {
    storage = std::make_shared<ReadOnlyStorage>(std::move(storage));
  }
  const int64_t offset = first - storage->data();
  return TensorAccess::Make(std::move(storage), offset, options.dtype, shape,
                            strides);
}

Device Tensor::device() const {
  return body().storage ? body().storage->device() : Device::Cpu();
}

bool Tensor::is_shared() const {
  return body().storage && body().storage->shared();
}

bool Tensor::is_writable() const { return CheckWritable(*this).ok(); }

bool Tensor::is_pinned() const {
  const StoragePtr& storage = body().storage;
  return storage && storage->pages() && storage->pages()->pinned();
}

bool Tensor::is_contiguous() const {
  if (size() == 0) return true;
  int64_t expected = 1;
  for (int dim = rank(); dim-- > 0;) {
    if (shape()[dim] != 1 && strides()[dim] != expected) return false;
    expected *= shape()[dim];
  }
  return true;
}

std::string Tensor::ToString() const {
  return absl::StrCat(DTypeName(dtype()), internal::DimsToString(shape()));
}

absl::Status Tensor::CheckValues(DType wanted, bool to_write) const {
  if (!device().is_cpu()) {
    return absl::FailedPreconditionError(
        absl::StrCat("The tensor ", ToString(), " is on ", device().ToString(),
                     ". Call To(Device::Cpu()) first"));
  }
  if (wanted != dtype()) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot read a ", ToString(), " tensor as ",
                     DTypeName(wanted), ". Cast() it first"));
  }
  if (!is_contiguous()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The tensor ", ToString(), " has the strides ",
        internal::DimsToString(strides()), ". Call Contiguous() first"));
  }
  return to_write ? CheckWritable(*this) : absl::OkStatus();
}

absl::StatusOr<Tensor> Tensor::Clone() const {
  TINE_ASSIGN_OR_RETURN(Tensor copy,
                        Empty(shape(), {.dtype = dtype(), .device = device()}));
  TINE_RETURN_IF_ERROR(copy.CopyFrom(*this));
  return copy;
}

absl::StatusOr<Tensor> Tensor::Contiguous() const {
  if (is_contiguous()) return *this;
  return Clone();
}

absl::StatusOr<Tensor> Tensor::To(Device wanted) const {
  if (wanted == device()) return *this;
  TINE_ASSIGN_OR_RETURN(Tensor copy,
                        Empty(shape(), {.dtype = dtype(), .device = wanted}));
  TINE_RETURN_IF_ERROR(copy.CopyFrom(*this));
  return copy;
}

absl::StatusOr<Tensor> Tensor::Pin() const {
  if (size() == 0 || !device().is_cpu() || is_pinned()) return *this;
  TINE_ASSIGN_OR_RETURN(const bool has_gpu, internal::CanPin());
  if (!has_gpu) return *this;
  if (const internal::Mapping* pages = body().storage->pages()) {
    TINE_RETURN_IF_ERROR(internal::PinMapping(*pages));
    return *this;
  }
  TINE_ASSIGN_OR_RETURN(Tensor copy,
                        Empty(shape(), {.dtype = dtype(), .pinned = true}));
  TINE_RETURN_IF_ERROR(copy.CopyFrom(*this));
  return copy;
}

absl::Status Tensor::CopyFrom(const Tensor& source) const {
  if (source.dtype() != dtype() || source.shape() != shape()) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot copy ", source.ToString(), " into ", ToString(),
                     ". Cast() or BroadcastTo() it first"));
  }
  TINE_RETURN_IF_ERROR(CheckWritable(*this));
  if (IsBroadcast(*this)) {
    return absl::FailedPreconditionError(
        "Cannot copy into a broadcast view, whose elements share memory. "
        "Clone() it first");
  }
  if (MayOverlap(*this, source)) {
    TINE_ASSIGN_OR_RETURN(const Tensor apart, source.Clone());
    return CopyFrom(apart);
  }
  if (!device().is_cpu() || !source.device().is_cpu()) {
    return internal::CopyWithGpu(*this, source);
  }
  internal::CopyStrided(body().data, strides(), source.body().data,
                        source.strides(), shape(), DTypeSize(dtype()));
  return absl::OkStatus();
}

}  // namespace tine
