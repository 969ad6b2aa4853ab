#include "tine/serialization/adapters/dlpack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/layout.h"

namespace tine {
namespace {

struct TypeCode {
  DType dtype;
  DLDataTypeCode code;
};

constexpr TypeCode kTypeCodes[] = {
    {DType::kFloat16, kDLFloat},
    {DType::kFloat32, kDLFloat},
    {DType::kFloat64, kDLFloat},
    {DType::kBFloat16, kDLBfloat},
    {DType::kInt8, kDLInt},
    {DType::kInt16, kDLInt},
    {DType::kInt32, kDLInt},
    {DType::kInt64, kDLInt},
    {DType::kUInt8, kDLUInt},
    {DType::kUInt16, kDLUInt},
    {DType::kUInt32, kDLUInt},
    {DType::kUInt64, kDLUInt},
    {DType::kBool, kDLBool},
    {DType::kFloat8E4M3, kDLFloat8_e4m3fn},
    {DType::kFloat8E5M2, kDLFloat8_e5m2},
    {DType::kFloat8E4M3Fnuz, kDLFloat8_e4m3fnuz},
    {DType::kFloat8E5M2Fnuz, kDLFloat8_e5m2fnuz},
    {DType::kFloat8E8M0, kDLFloat8_e8m0fnu},
};

DLDataType ToDataType(DType dtype) {
  return {.code = static_cast<uint8_t>(
              std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype)->code),
          .bits = static_cast<uint8_t>(8 * DTypeSize(dtype)),
          .lanes = 1};
}

absl::StatusOr<DType> FromDataType(DLDataType type) {
  for (const auto& [dtype, code] : kTypeCodes) {
    if (type.code == code && type.bits == 8 * DTypeSize(dtype) &&
        type.lanes == 1) {
      return dtype;
    }
  }
  return absl::UnimplementedError(absl::StrCat(
      "No DType matches the DLPack type with code ", int{type.code}, ", ",
      int{type.bits}, " bits and ", type.lanes, " lanes. Convert it first"));
}

// The dimensions are copies, because DLPack hands them out as writable.
template <typename Managed>
struct Export {
  Tensor tensor;
  internal::DimVector shape;
  internal::DimVector strides;
  Managed managed = {};
};

template <typename Managed>
absl::StatusOr<Managed*> MakeExport(const Tensor& tensor) {
  const Device device = tensor.device();
  // DLPack does not say on which streams the consumer will work.
  if (device.is_cuda()) {
    internal::NoteForeignUse(*internal::TensorAccess::storage(tensor));
  }
  auto* owner = new Export<Managed>{
      .tensor = tensor,
      .shape = {tensor.shape().begin(), tensor.shape().end()},
      .strides = {tensor.strides().begin(), tensor.strides().end()}};
  owner->managed.dl_tensor = {
      .data = tensor.size() == 0 ? nullptr : tensor.raw_data(),
      .device = {device.is_cuda() ? kDLCUDA : kDLCPU, device.index()},
      .ndim = tensor.rank(),
      .dtype = ToDataType(tensor.dtype()),
      .shape = owner->shape.data(),
      .strides = owner->strides.data(),
      .byte_offset = 0};
  owner->managed.manager_ctx = owner;
  owner->managed.deleter = [](Managed* self) {
    delete static_cast<Export<Managed>*>(self->manager_ctx);
  };
  return &owner->managed;
}

template <typename Managed>
absl::StatusOr<std::shared_ptr<const void>> TakeOwnership(Managed* managed) {
  if (managed == nullptr) {
    return absl::InvalidArgumentError("The DLPack tensor is a null pointer");
  }
  return std::shared_ptr<const void>(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
}

absl::StatusOr<Tensor> Import(const DLTensor& source, bool writable,
                              std::shared_ptr<const void> owner) {
  // Pinned host memory counts as CPU memory.
  const DLDeviceType device = source.device.device_type;
  const bool on_gpu = device == kDLCUDA || device == kDLCUDAManaged;
  if (!on_gpu && device != kDLCPU && device != kDLCUDAHost &&
      device != kDLROCMHost) {
    return absl::UnimplementedError(absl::StrCat(
        "Only CPU and CUDA tensors go through DLPack, and this one is on "
        "device type ",
        device, ". Copy it to the CPU first"));
  }
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr)) {
    return absl::InvalidArgumentError("The DLPack tensor has no valid shape");
  }
  WrapOptions options{.writable = writable, .owner = std::move(owner)};
  if (on_gpu) options.device = Device::Cuda(source.device.device_id);
  TINE_ASSIGN_OR_RETURN(options.dtype, FromDataType(source.dtype));
  const Dims shape(source.shape, source.ndim);
  TINE_RETURN_IF_ERROR(internal::DenseBytes(options.dtype, shape).status());
  if (source.strides != nullptr) {
    options.strides.assign(source.strides, source.strides + source.ndim);
  }
  auto* data = static_cast<std::byte*>(source.data);
  return Tensor::Wrap(data == nullptr ? nullptr : data + source.byte_offset,
                      shape, std::move(options));
}

}  // namespace

absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const Tensor& tensor) {
  TINE_ASSIGN_OR_RETURN(DLManagedTensorVersioned* const managed,
                        MakeExport<DLManagedTensorVersioned>(tensor));
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.is_writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor) {
  if (!tensor.is_writable()) {
    return absl::FailedPreconditionError(
        "DLManagedTensor cannot say that a tensor is read-only. Use ToDLPack, "
        "or Clone() it first");
  }
  return MakeExport<DLManagedTensor>(tensor);
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed) {
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<const void> owner,
                        TakeOwnership(managed));
  // In another major version, only the deleter is known to be in its place.
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    return absl::UnimplementedError(
        absl::StrCat("The tensor is of DLPack version ", managed->version.major,
                     ". Ask its producer for version ", DLPACK_MAJOR_VERSION));
  }
  const bool writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  return Import(managed->dl_tensor, writable, std::move(owner));
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) {
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<const void> owner,
                        TakeOwnership(managed));
  return Import(managed->dl_tensor, /*writable=*/true, std::move(owner));
}

}  // namespace tine
