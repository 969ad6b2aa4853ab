// The operators for libtorch's CUDA dispatch key: allocating, views and copies,
// and the CPU's kernels for all the rest.

#include <atomic>
#include <bit>
#include <optional>

#include "ATen/Context.h"
#include "ATen/EmptyTensor.h"
#include "ATen/native/CPUFallback.h"
#include "ATen/ops/_reshape_alias_native.h"
#include "ATen/ops/as_strided_native.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/view_as_complex_native.h"
#include "ATen/ops/view_as_real_native.h"
#include "ATen/ops/view_native.h"
#include "c10/core/DeviceGuard.h"
#include "tests/torch/fake_cuda/backend.h"
#include "torch/library.h"

namespace tine::fake_torch {
namespace {

std::atomic<bool> started = false;

struct Hooks final : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs) {}
  void init() const override {
    Check(cuInit(0));
    started = true;
  }
  bool hasCUDA() const override { return deviceCount() > 0; }
  c10::DeviceIndex deviceCount() const override {
    return c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount();
  }
};

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::CUDA);

at::Tensor Empty(at::IntArrayRef shape, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device> device,
                 std::optional<bool>, std::optional<at::MemoryFormat> format) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(shape, c10::GetAllocator(c10::kCUDA), kKeys,
                                   c10::dtype_or_default(type), format);
}

at::Tensor EmptyStrided(at::IntArrayRef shape, at::IntArrayRef strides,
                        std::optional<at::ScalarType> type,
                        std::optional<at::Layout>,
                        std::optional<at::Device> device, std::optional<bool>) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(shape, strides,
                                           c10::GetAllocator(c10::kCUDA), kKeys,
                                           c10::dtype_or_default(type));
}

// From a tensor's first element to its last.
size_t BytesSpanned(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                          tensor.itemsize());
}

// A CPU tensor with the same strides, over a copy of all those bytes.
at::Tensor Download(const at::Tensor& tensor) {
  TORCH_CHECK(started, "An operator ran before the CUDA backend had started");
  const size_t bytes = BytesSpanned(tensor);
  at::Tensor host = at::empty({static_cast<int64_t>(bytes / tensor.itemsize())},
                              tensor.scalar_type())
                        .as_strided(tensor.sizes(), tensor.strides());
  const ContextScope scope(tensor.device().index());
  CUstream stream = CurrentStream(tensor.device().index());
  Check(cuMemcpyDtoHAsync(host.data_ptr(),
                          std::bit_cast<CUdeviceptr>(tensor.const_data_ptr()),
                          bytes, stream));
  Check(cuStreamSynchronize(stream));
  host._set_conj(tensor.is_conj());
  host._set_neg(tensor.is_neg());
  return host;
}

at::Tensor& Copy(at::Tensor& to, const at::Tensor& from, bool) {
  if (to.numel() == 0) return to;
  const at::Tensor source = from.is_cuda() ? Download(from) : from;
  if (!to.is_cuda()) return to.copy_(source);
  const at::Tensor host = Download(to).copy_(source);
  const ContextScope scope(to.device().index());
  CUstream stream = CurrentStream(to.device().index());
  Check(cuMemcpyHtoDAsync(std::bit_cast<CUdeviceptr>(to.data_ptr()),
                          host.const_data_ptr(), BytesSpanned(to), stream));
  Check(cuStreamSynchronize(stream));
  return to;
}

// How the CPU's result comes back to an argument that an operator writes.
at::Tensor CopyAndResize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    const at::Tensor resized = at::empty(from.sizes(), to.options());
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(resized.storage());
    to.unsafeGetTensorImpl()->set_sizes_and_strides(resized.sizes(),
                                                    resized.strides(), 0);
  }
  return to.copy_(from);
}

void RunOnCpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  std::optional<at::Device> device;
  for (const at::IValue& argument :
       torch::jit::last(*stack, op.schema().arguments().size())) {
    if (!argument.isTensor()) continue;
    const at::Tensor& tensor = argument.toTensor();
    if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0)) continue;
    TORCH_CHECK(device.value_or(tensor.device()) == tensor.device(),
                op.schema().name(), " expected all tensors on one device");
    device = tensor.device();
  }
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", TORCH_FN(Empty));
  library.impl("empty_strided", TORCH_FN(EmptyStrided));
  library.impl("copy_", TORCH_FN(Copy));
  library.impl("_copy_from_and_resize", TORCH_FN(CopyAndResize));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  // libtorch's own would go on to choose among cuDNN's algorithms.
  library.impl("convolution",
               torch::CppFunction::makeFromBoxedFunction<&RunOnCpu>());
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&RunOnCpu>());
}

}  // namespace tine::fake_torch

namespace at {
using FakeCudaHooks = tine::fake_torch::Hooks;
C10_REGISTER_TYPED_CLASS(CUDAHooksRegistry, "CUDAHooks", FakeCudaHooks)
}  // namespace at
