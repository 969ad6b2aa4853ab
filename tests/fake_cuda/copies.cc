// Pinned memory and copies.

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <string>

#include "tine/tests/fake_cuda/fake_cuda.h"
#include "tine/tests/fake_cuda/memory.h"
#include "tine/tests/fake_cuda/state.h"

namespace tine::fake_cuda {
namespace {

// A GPU's address for pinned memory need not be the host's, so here it never
// is.
constexpr CUdeviceptr kPinnedTag = CUdeviceptr{1} << 56;

struct Pinned {
  std::map<const std::byte*, size_t> sizes;
};

// Whether any of [host, host + size) is pinned.
bool IsPinned(const void* host, size_t size = 1) {
  const auto& pinned = The<Pinned>().sizes;
  const auto* address = static_cast<const std::byte*>(host);
  const auto after = pinned.lower_bound(address + size);
  return after != pinned.begin() &&
         address < std::prev(after)->first + std::prev(after)->second;
}

bool IsWritable(const void* host, size_t size) {
  auto next = reinterpret_cast<uintptr_t>(host);
  const uintptr_t end = next + size;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; next < end && std::getline(maps, line);) {
    uintptr_t first = 0;
    uintptr_t last = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> first >> dash >> last >> rights;
    if (first <= next && next < last && rights[1] == 'w') next = last;
  }
  return next >= end;
}

CUresult Move(void* to, const void* from, size_t size) {
  if (to == nullptr || from == nullptr) return CUDA_ERROR_ILLEGAL_ADDRESS;
  std::memmove(to, from, size);
  return CUDA_SUCCESS;
}

}  // namespace

void* PinnedAt(CUdeviceptr pointer) {
  std::byte* host = AsAddress(pointer ^ kPinnedTag);
  return IsPinned(host) ? host : nullptr;
}

}  // namespace tine::fake_cuda

using namespace tine::fake_cuda;  // NOLINT(google-build-using-namespace)

CUresult cuMemHostRegister(void* host, size_t size, unsigned flags) {
  FAKE_UNSAFE_CALL(kContext);
  if (IsPinned(host, size)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  if ((flags & CU_MEMHOSTREGISTER_READ_ONLY) == 0 && !IsWritable(host, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  // The real one may.
  if (madvise(host, size, MADV_DONTFORK) != 0) return CUDA_ERROR_INVALID_VALUE;
  The<Pinned>().sizes[static_cast<std::byte*>(host)] = size;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemHostRegister, 6050);

CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* host,
                                   unsigned flags) {
  FAKE_CALL(kContext);
  if (flags != 0 || !IsPinned(host)) return CUDA_ERROR_INVALID_VALUE;
  *pointer = reinterpret_cast<CUdeviceptr>(host) ^ kPinnedTag;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemHostGetDevicePointer, 3020);

CUresult cuMemHostUnregister(void* host) {
  FAKE_CALL(kContext);
  return The<Pinned>().sizes.erase(static_cast<std::byte*>(host)) == 1
             ? CUDA_SUCCESS
             : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}
FAKE_OFFER(cuMemHostUnregister, 4000);

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size,
                           CUstream stream) {
  FAKE_CALL(kContext);
  if (!IsMapped(to, size)) return CUDA_ERROR_INVALID_VALUE;
  if (IsPinned(from)) {
    return Enqueue(stream,
                   [=] { return Move(Translate(to, size), from, size); });
  }
  // Pageable memory is read before the call returns.
  return Enqueue(
      stream, [to, staged = std::string(static_cast<const char*>(from), size)] {
        return Move(Translate(to, staged.size()), staged.data(), staged.size());
      });
}
FAKE_OFFER(cuMemcpyHtoDAsync, 3020);

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  FAKE_CALL(kContext);
  if (!IsMapped(from, size)) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result =
      Enqueue(stream, [=] { return Move(to, Translate(from, size), size); });
  return result != CUDA_SUCCESS || IsPinned(to) ? result : Finish(stream);
}
FAKE_OFFER(cuMemcpyDtoHAsync, 3020);

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  FAKE_CALL(kContext);
  if (!IsMapped(to, size) || !IsMapped(from, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return Enqueue(stream, [=] {
    return Move(Translate(to, size), Translate(from, size), size);
  });
}
FAKE_OFFER(cuMemcpyDtoDAsync, 3020);

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* request, CUstream stream) {
  FAKE_CALL(kContext);
  const CUDA_MEMCPY2D copy = *request;
  if (copy.srcMemoryType != CU_MEMORYTYPE_DEVICE ||
      copy.dstMemoryType != CU_MEMORYTYPE_DEVICE ||
      (copy.srcXInBytes | copy.srcY | copy.dstXInBytes | copy.dstY) != 0) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  for (const size_t pitch : {copy.srcPitch, copy.dstPitch}) {
    // The real one "may fail for pitches not computed by cuMemAllocPitch".
    if (pitch < copy.WidthInBytes || pitch > INT32_MAX || pitch % 8 != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return Enqueue(stream, [copy] {
    const size_t width = copy.WidthInBytes;
    CUresult result = CUDA_SUCCESS;
    for (size_t row = 0; row < copy.Height && result == CUDA_SUCCESS; ++row) {
      result =
          Move(Translate(copy.dstDevice + row * copy.dstPitch, width),
               Translate(copy.srcDevice + row * copy.srcPitch, width), width);
    }
    return result;
  });
}
FAKE_OFFER(cuMemcpy2DAsync, 3020);

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size,
                         CUstream stream) {
  FAKE_CALL(kContext);
  if (!IsMapped(to, size)) return CUDA_ERROR_INVALID_VALUE;
  return Enqueue(stream, [=] {
    void* host = Translate(to, size);
    if (host == nullptr) return CUDA_ERROR_ILLEGAL_ADDRESS;
    std::memset(host, value, size);
    return CUDA_SUCCESS;
  });
}
FAKE_OFFER(cuMemsetD8Async, 3020);
