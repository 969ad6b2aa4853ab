// Device memory, as the fake driver's files share it. Physical memory is a
// file, mapped where only this driver looks. A device pointer is an address
// that is reserved and inaccessible. Everything here needs a Call.

#ifndef TINE_TESTS_FAKE_CUDA_MEMORY_H_
#define TINE_TESTS_FAKE_CUDA_MEMORY_H_

#include <cuda.h>

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <string>

namespace tine::fake_cuda {

inline constexpr size_t kGranularity = 2 << 20;

// Physical memory, mapped in this process.
struct Physical {
  int gpu() const { return file[3] - '0'; }

  std::string file;  // "gpu<N>-..."
  size_t size = 0;
  std::shared_ptr<std::byte> host = nullptr;
  // Only under the virtual memory API, and only until the handle is released.
  int fd = -1;
  bool exportable = false;
};

enum class Kind { kPlain, kManaged, kPooled, kOpened, kVirtual };

// An allocation, or one mapping of the virtual memory API.
struct Range {
  std::byte* host() const { return physical.host.get() + offset; }

  CUdeviceptr base = 0;
  size_t size = 0;
  Kind kind = Kind::kPlain;
  Physical physical;
  size_t offset = 0;
  // Keeps `base` reserved. Null for kVirtual.
  std::shared_ptr<std::byte> addresses = nullptr;
  bool accessible = true;
  uint64_t buffer_id = 0;
  // Only for kVirtual.
  CUmemGenericAllocationHandle handle = 0;
  // The file that its legacy handle names, and this process's hold on it.
  std::string ipc_file = {};
  std::shared_ptr<std::byte> ipc_hold = nullptr;
  int opens = 1;
};

struct Memory {
  std::map<CUdeviceptr, Range> ranges;
  // Those of cuMemAddressReserve, by their start.
  std::map<CUdeviceptr, size_t> reservations;
};

inline std::byte* AsAddress(CUdeviceptr pointer) {
  return reinterpret_cast<std::byte*>(pointer);  // NOLINT(*-no-int-to-ptr)
}

template <typename T>
CUresult Answer(void* out, T value) {
  std::memcpy(out, static_cast<const void*>(&value), sizeof value);
  return CUDA_SUCCESS;
}

// New memory, whose `fd` the caller closes. `host` is null if there is no room.
Physical Allocate(int gpu, size_t size);
// Reserves addresses, or returns 0.
CUdeviceptr Reserve(size_t size);
void AddRange(Range range);
// The range that holds `pointer`, or null.
Range* Find(CUdeviceptr pointer);
Range* FindAt(CUdeviceptr base, Kind kind);
// Whether all of [pointer, pointer + size) is in one allocation, or in mappings
// that follow each other.
bool IsMapped(CUdeviceptr pointer, size_t size);

// Has this process run, from now on, the writes that killed processes leave.
void WatchForLateWrites();
void RunLateWrites();

// Where the host can reach the pinned memory that `pointer` maps; or null.
void* PinnedAt(CUdeviceptr pointer);

}  // namespace tine::fake_cuda

#endif  // TINE_TESTS_FAKE_CUDA_MEMORY_H_
