#include "tine/serialization/adapters/internal/torch_cuda.h"

#include "torch/version.h"

// Earlier releases do not tell which cudaStream_t a c10::Stream is.
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 211

#include "ATen/Context.h"
#include "c10/core/CachingDeviceAllocator.h"
#include "c10/core/impl/DeviceGuardImplInterface.h"
#include "tine/core/cuda/stream.h"

namespace tine::internal::torch_cuda {
namespace {

cuda::Stream TorchStream(int gpu) {
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu));
  const auto* backend = c10::impl::getDeviceGuardImpl(c10::kCUDA);
  return cuda::Stream::Borrow(
      gpu, static_cast<CUstream_st*>(
               backend->getStreamNativeHandle(backend->getStream(device))));
}

}  // namespace

absl::Status Start() {
  if (!c10::impl::hasDeviceGuardImpl(c10::kCUDA)) {
    return absl::UnimplementedError(
        "This libtorch has no CUDA, so it cannot take a GPU tensor. Build with "
        "one that has, or copy the tensor to the CPU first");
  }
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return absl::OkStatus();
}

// Both of these rely on the end of a StreamScope, which makes the stream that
// is current again wait for the scope's.

bool FollowTorchStream(int gpu) {
  const cuda::Stream theirs = TorchStream(gpu);
  if (theirs.native() == cuda::CurrentStream(gpu).native()) return false;
  const cuda::StreamScope scope(theirs);
  return true;
}

void JoinStreams(int gpu) {
  const cuda::Stream theirs = TorchStream(gpu);
  const cuda::Stream ours = cuda::CurrentStream(gpu);
  if (theirs.native() == ours.native()) return;
  const cuda::StreamScope outer(theirs);
  const cuda::StreamScope inner(ours);
}

void EmptyCache() {
  // Every CUDA allocator of libtorch's is a DeviceAllocator.
  static_cast<c10::DeviceAllocator*>(c10::GetAllocator(c10::kCUDA))
      ->emptyCache();
}

}  // namespace tine::internal::torch_cuda

#else

namespace tine::internal::torch_cuda {

absl::Status Start() {
  return absl::UnimplementedError(
      "GPU tensors need libtorch 2.11 or later. Build with that, or copy the "
      "tensor to the CPU first");
}

bool FollowTorchStream(int /*gpu*/) { return false; }
void JoinStreams(int /*gpu*/) {}
void EmptyCache() {}

}  // namespace tine::internal::torch_cuda

#endif
