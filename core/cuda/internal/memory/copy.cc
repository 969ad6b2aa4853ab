// The part of gpu_memory.h that moves bytes.

#include <cstdint>
#include <limits>
#include <vector>

#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Runs `work` with the current stream of the GPU that holds `storage`. The
// storage is checked afterwards too, since its lender can die at any moment.
template <typename Work>
absl::Status OnStreamOf(const Storage& storage, const char* action, Work work) {
  TINE_RETURN_IF_ERROR(storage.CheckReadable());
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu,
                        OpenGpu(storage.device().index()));
  const GpuScope scope(*gpu);
  const CUresult result = work(gpu->stream());
  TINE_RETURN_IF_ERROR(storage.CheckReadable());
  return CudaStatus(result, action);
}

CUresult ThenWait(CUresult queued, CUstream stream) {
  return queued == CUDA_SUCCESS ? driver().StreamSynchronize(stream) : queued;
}

// Rows of `width` bytes, which the driver copies in one call.
struct Rectangle {
  int64_t width;
  CopyLoop rows;
};

// Removes from `loops` the one or two that a single 2D copy can do, and returns
// them as a rectangle.
Rectangle TakeRectangle(std::vector<CopyLoop>& loops, int64_t element) {
  int64_t width = element;
  if (loops.back().to_step == element && loops.back().from_step == element) {
    width *= loops.back().count;
    loops.pop_back();
  }
  const auto is_pitch = [&](int64_t step) {
    return step >= width && step <= std::numeric_limits<int32_t>::max();
  };
  auto longest = loops.end();
  for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
    if (is_pitch(loop->to_step) && is_pitch(loop->from_step) &&
        (longest == loops.end() || loop->count > longest->count)) {
      longest = loop;
    }
  }
  if (longest == loops.end()) return {width, {1, width, width}};
  const Rectangle rectangle{width, *longest};
  loops.erase(longest);
  return rectangle;
}

CUresult CopyRectangle(CUdeviceptr to, CUdeviceptr from,
                       const Rectangle& rectangle, CUstream stream) {
  if (rectangle.rows.count == 1) {
    return driver().MemcpyDtoDAsync(to, from, rectangle.width, stream);
  }
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = from;
  copy.srcPitch = rectangle.rows.from_step;
  copy.dstDevice = to;
  copy.dstPitch = rectangle.rows.to_step;
  copy.WidthInBytes = rectangle.width;
  copy.Height = rectangle.rows.count;
  CUresult result = driver().Memcpy2DAsync(&copy, stream);
  if (result != CUDA_ERROR_INVALID_VALUE) return result;
  // The driver may refuse any pitch that cuMemAllocPitch did not choose.
  result = CUDA_SUCCESS;
  for (size_t row = 0; row < copy.Height && result == CUDA_SUCCESS; ++row) {
    result = driver().MemcpyDtoDAsync(to + row * copy.dstPitch,
                                      from + row * copy.srcPitch,
                                      rectangle.width, stream);
  }
  return result;
}

CUresult CopyEach(CUdeviceptr to, CUdeviceptr from,
                  absl::Span<const CopyLoop> loops, const Rectangle& rectangle,
                  CUstream stream) {
  if (loops.empty()) return CopyRectangle(to, from, rectangle, stream);
  CUresult result = CUDA_SUCCESS;
  for (int64_t i = 0; i < loops[0].count && result == CUDA_SUCCESS; ++i) {
    result = CopyEach(to + i * loops[0].to_step, from + i * loops[0].from_step,
                      loops.subspan(1), rectangle, stream);
  }
  return result;
}

}  // namespace

absl::Status CopyToGpu(GpuPointer to, const void* from, size_t size) {
  return OnStreamOf(to.storage, "copy to the GPU", [&](CUstream stream) {
    return ThenWait(driver().MemcpyHtoDAsync(ToDevicePointer(to.address), from,
                                             size, stream),
                    stream);
  });
}

absl::Status CopyFromGpu(void* to, GpuPointer from, size_t size) {
  return OnStreamOf(from.storage, "copy from the GPU", [&](CUstream stream) {
    return ThenWait(driver().MemcpyDtoHAsync(to, ToDevicePointer(from.address),
                                             size, stream),
                    stream);
  });
}

absl::Status CopyWithinGpu(GpuPointer to, GpuPointer from,
                           absl::Span<const CopyLoop> loops,
                           size_t element_size) {
  TINE_RETURN_IF_ERROR(from.storage.CheckReadable());
  std::vector<CopyLoop> outer(loops.begin(), loops.end());
  const Rectangle rectangle =
      TakeRectangle(outer, static_cast<int64_t>(element_size));
  return OnStreamOf(to.storage, "copy on the GPU", [&](CUstream stream) {
    return CopyEach(ToDevicePointer(to.address), ToDevicePointer(from.address),
                    outer, rectangle, stream);
  });
}

absl::Status ZeroOnGpu(GpuPointer to, size_t size) {
  return OnStreamOf(to.storage, "clear GPU memory", [&](CUstream stream) {
    return driver().MemsetD8Async(ToDevicePointer(to.address), 0, size, stream);
  });
}

}  // namespace tine::internal
