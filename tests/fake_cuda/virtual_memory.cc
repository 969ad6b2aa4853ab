// The virtual memory API.

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "tine/tests/fake_cuda/memory.h"
#include "tine/tests/fake_cuda/state.h"

namespace tine::fake_cuda {
namespace {

struct Handle {
  Physical physical;
  int references = 1;
  int mappings = 0;
};

struct Handles {
  std::map<CUmemGenericAllocationHandle, Handle> all;
  CUmemGenericAllocationHandle last = 0;
};

CUmemGenericAllocationHandle AddHandle(Physical physical) {
  Handles& handles = The<Handles>();
  handles.all[++handles.last].physical = std::move(physical);
  return handles.last;
}

// Null unless the caller has a reference to it.
Handle* FindHandle(CUmemGenericAllocationHandle handle) {
  const auto entry = The<Handles>().all.find(handle);
  return entry != The<Handles>().all.end() && entry->second.references > 0
             ? &entry->second
             : nullptr;
}

void FreeIfUnused(CUmemGenericAllocationHandle handle) {
  const Handle& known = The<Handles>().all[handle];
  if (known.references > 0 || known.mappings > 0) return;
  if (known.physical.fd >= 0) close(known.physical.fd);
  The<Handles>().all.erase(handle);
}

bool IsReserved(CUdeviceptr base, size_t size) {
  const auto& reservations = The<Memory>().reservations;
  const auto after = reservations.upper_bound(base);
  return after != reservations.begin() &&
         base + size <= std::prev(after)->first + std::prev(after)->second;
}

// Maps `physical` for the host again, so that mappings which follow each other
// on the GPU do on the host too. Each reservation has as many addresses again
// behind it for that.
Physical MapBesideNeighbors(Physical physical, CUdeviceptr base) {
  if (physical.fd < 0) return physical;
  std::byte* place = AsAddress(
      base + std::prev(The<Memory>().reservations.upper_bound(base))->second);
  const size_t size = physical.size;
  if (mmap(place, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
           physical.fd, 0) == MAP_FAILED) {
    return physical;
  }
  physical.host = {
      place, [size](std::byte* data) {
        if (mmap(data, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                 -1, 0) == MAP_FAILED) {
          std::abort();
        }
      }};
  return physical;
}

bool IsVacant(CUdeviceptr base, size_t size) {
  const auto& ranges = The<Memory>().ranges;
  return Find(base) == nullptr &&
         ranges.lower_bound(base) == ranges.lower_bound(base + size);
}

CUresult CheckProperties(const CUmemAllocationProp& properties) {
  if (!HasVirtualMemory()) return CUDA_ERROR_NOT_SUPPORTED;
  const bool valid = properties.type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                     properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                     ContextOfOrdinal(properties.location.id) != nullptr;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace
}  // namespace tine::fake_cuda

using namespace tine::fake_cuda;  // NOLINT(google-build-using-namespace)

CUresult cuMemGetAllocationGranularity(size_t* granularity,
                                       const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  FAKE_CALL(kHealth);
  *granularity = kGranularity;
  return CheckProperties(*properties);
}
FAKE_OFFER(cuMemGetAllocationGranularity, 10020);

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties,
                     unsigned long long) {  // NOLINT(google-runtime-int)
  FAKE_CALL(kHealth);
  if (const CUresult result = CheckProperties(*properties)) return result;
  if (size == 0 || size % kGranularity != 0) return CUDA_ERROR_INVALID_VALUE;
  Physical physical =
      Allocate(ContextOfOrdinal(properties->location.id)->gpu, size);
  if (physical.host == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  physical.exportable = (properties->requestedHandleTypes &
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
  *handle = AddHandle(std::move(physical));
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemCreate, 10020);

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle,
                                     void* address) {
  FAKE_CALL(kHealth);
  const Range* range = Find(reinterpret_cast<CUdeviceptr>(address));
  if (!range || range->kind != Kind::kVirtual) return CUDA_ERROR_INVALID_VALUE;
  *handle = range->handle;
  ++The<Handles>().all[*handle].references;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemRetainAllocationHandle, 11000);

CUresult cuMemGetAllocationPropertiesFromHandle(
    CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  FAKE_CALL(kHealth);
  const Handle* known = FindHandle(handle);
  if (known == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *properties = {};
  properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties->location.id = ContextOfGpu(known->physical.gpu())->ordinal;
  if (known->physical.exportable) {
    properties->requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemGetAllocationPropertiesFromHandle, 10020);

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  FAKE_CALL(kHealth);
  Handle* known = FindHandle(handle);
  if (known == nullptr) return CUDA_ERROR_INVALID_VALUE;
  --known->references;
  FreeIfUnused(handle);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemRelease, 10020);

CUresult cuMemExportToShareableHandle(
    void* out, CUmemGenericAllocationHandle handle,
    CUmemAllocationHandleType type,
    unsigned long long) {  // NOLINT(google-runtime-int)
  FAKE_CALL(kHealth);
  const Handle* known = FindHandle(handle);
  if (known == nullptr || !known->physical.exportable ||
      type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  WatchForLateWrites();
  const int fd = dup(known->physical.fd);
  return fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : Answer(out, fd);
}
FAKE_OFFER(cuMemExportToShareableHandle, 10020);

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle,
                                        void* shared,
                                        CUmemAllocationHandleType type) {
  FAKE_CALL(kHealth);
  if (!HasVirtualMemory()) return CUDA_ERROR_NOT_SUPPORTED;
  const auto fd = static_cast<int>(reinterpret_cast<intptr_t>(shared));
  char path[4096] = {};
  struct stat status{};
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
      fstat(fd, &status) != 0 ||
      readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), path,
               sizeof path - 1) < 0 ||
      std::strrchr(path, '/') == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Physical physical{.file = std::strrchr(path, '/') + 1,
                    .size = static_cast<size_t>(status.st_size)};
  if (!physical.file.starts_with("gpu")) return CUDA_ERROR_INVALID_VALUE;
  if (!ContextOfGpu(physical.gpu())) return CUDA_ERROR_INVALID_DEVICE;
  physical.host = MapFile(fd, physical.size);
  if (physical.host == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = AddHandle(std::move(physical));
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemImportFromShareableHandle, 10020);

CUresult cuMemAddressReserve(
    CUdeviceptr* base, size_t size, size_t, CUdeviceptr,
    unsigned long long) {  // NOLINT(google-runtime-int)
  FAKE_CALL(kHealth);
  if (size == 0 || size % kGranularity != 0) return CUDA_ERROR_INVALID_VALUE;
  *base = Reserve(2 * size);
  if (*base == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  The<Memory>().reservations[*base] = size;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemAddressReserve, 10020);

CUresult cuMemAddressFree(CUdeviceptr base, size_t size) {
  FAKE_CALL(kHealth);
  auto& reservations = The<Memory>().reservations;
  const auto entry = reservations.find(base);
  if (entry == reservations.end() || entry->second != size ||
      !IsVacant(base, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  reservations.erase(entry);
  munmap(AsAddress(base), 2 * size);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemAddressFree, 10020);

CUresult cuMemMap(CUdeviceptr base, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle,
                  unsigned long long) {  // NOLINT(google-runtime-int)
  FAKE_CALL(kHealth);
  Handle* known = FindHandle(handle);
  if (known == nullptr || known->physical.size != size || offset != 0 ||
      base % kGranularity != 0 || !IsReserved(base, size) ||
      !IsVacant(base, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  ++known->mappings;
  AddRange({.base = base,
            .size = size,
            .kind = Kind::kVirtual,
            .physical = MapBesideNeighbors(known->physical, base),
            .accessible = false,
            .handle = handle});
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemMap, 10020);

CUresult cuMemSetAccess(CUdeviceptr base, size_t size,
                        const CUmemAccessDesc* access, size_t count) {
  FAKE_CALL(kHealth);
  Range* range = FindAt(base, Kind::kVirtual);
  if (!range || range->size != size || count != 1 ||
      ContextOfOrdinal(access->location.id) !=
          ContextOfGpu(range->physical.gpu())) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  range->accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemSetAccess, 10020);

CUresult cuMemUnmap(CUdeviceptr base, size_t size) {
  FAKE_CALL(kHealth);
  const Range* range = FindAt(base, Kind::kVirtual);
  if (!range || range->size != size) return CUDA_ERROR_INVALID_VALUE;
  const CUmemGenericAllocationHandle handle = range->handle;
  The<Memory>().ranges.erase(base);
  --The<Handles>().all[handle].mappings;
  FreeIfUnused(handle);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemUnmap, 10020);
