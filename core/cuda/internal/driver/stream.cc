// Implements stream.h, but for Stream::Synchronize, which is in waiting.cc.

#include "tine/core/cuda/stream.h"

#include <memory>
#include <utility>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/os/internal/status.h"

namespace tine::cuda {
namespace {

using internal::CudaStatus;
using internal::driver;
using internal::Gpu;
using internal::GpuScope;
using internal::OpenGpu;

constinit thread_local const StreamScope* innermost = nullptr;

void MakeWait(CUstream waiter, CUstream awaited) {
  // An idle stream needs no event. One that is being captured must not be
  // asked.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().StreamIsCapturing(awaited, &capture);
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE &&
      driver().StreamQuery(awaited) == CUDA_SUCCESS) {
    return;
  }
  CUevent event = nullptr;
  if (driver().EventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS ||
      driver().EventRecord(event, awaited) != CUDA_SUCCESS ||
      driver().StreamWaitEvent(waiter, event, 0) != CUDA_SUCCESS) {
    driver().StreamSynchronize(awaited);
  }
  if (event != nullptr) driver().EventDestroy(event);
}

}  // namespace

absl::StatusOr<Stream> Stream::Create(int device) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  const GpuScope scope(*gpu);
  CUstream native = nullptr;
  TINE_RETURN_IF_ERROR(CudaStatus(
      driver().StreamCreate(&native, CU_STREAM_DEFAULT), "make a stream"));
  return Stream(device, native,
                std::shared_ptr<const void>(native, [gpu](CUstream stream) {
                  if (internal::InBadFork()) return;
                  const GpuScope scope(*gpu);
                  driver().StreamDestroy(stream);
                }));
}

Stream CurrentStream(int device) {
  for (const StreamScope* scope = innermost; scope; scope = scope->outer_) {
    if (scope->stream_.device() == device) return scope->stream_;
  }
  return Stream::Borrow(device, nullptr);
}

// A constructor cannot report errors. Whatever fails here fails again, and is
// reported, in the first call that uses the stream.
StreamScope::StreamScope(Stream stream)
    : stream_(std::move(stream)), outer_(std::exchange(innermost, this)) {
  const absl::StatusOr<Gpu*> gpu = OpenGpu(stream_.device());
  if (!gpu.ok() || (*gpu)->has_streams.exchange(true)) return;
  // Waits for the default stream once, since memory that was freed before now
  // has no event to say when its last use ends.
  const GpuScope scope(**gpu);
  driver().StreamSynchronize(nullptr);
}

StreamScope::~StreamScope() {
  innermost = outer_;
  CUstream next = CurrentStream(stream_.device()).native();
  // Even the default stream is told to wait. It waits by itself for the streams
  // that tine creates, but perhaps not once they are destroyed.
  if (next == stream_.native()) return;
  const absl::StatusOr<Gpu*> gpu = OpenGpu(stream_.device());
  if (!gpu.ok()) return;
  const GpuScope scope(**gpu);
  MakeWait(next, stream_.native());
}

}  // namespace tine::cuda
