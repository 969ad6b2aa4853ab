// Allocating device memory, asking about it, and sharing it by legacy IPC.

#include "tine/tests/fake_cuda/memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "tine/tests/fake_cuda/fake_cuda.h"
#include "tine/tests/fake_cuda/state.h"

namespace tine::fake_cuda {
namespace {

constexpr size_t kGpuBytes = size_t{4} << 30;
constexpr size_t kLargestPacked = 1 << 20;
constexpr size_t kAlignment = 512;

size_t RoundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

std::string PrefixOf(int gpu) { return "gpu" + std::to_string(gpu) + "-"; }

// Holds the machine's lock, so that no file is seen before its maker locks it.
class Census {
 public:
  explicit Census(int gpu) : folder_(opendir(MachineFolder().c_str())) {
    if (folder_ == nullptr) return;
    flock(dirfd(folder_), LOCK_EX);
    free_ = kGpuBytes;
    while (const dirent* entry = readdir(folder_)) {
      const std::string name = entry->d_name;
      struct stat status{};
      if (!name.starts_with(PrefixOf(gpu))) continue;
      if (!IsHeld(name)) {
        unlinkat(dirfd(folder_), name.c_str(), 0);
      } else if (fstatat(dirfd(folder_), name.c_str(), &status, 0) == 0) {
        free_ -= status.st_size;
      }
    }
  }
  Census(const Census&) = delete;
  Census& operator=(const Census&) = delete;
  ~Census() {
    if (folder_ == nullptr) return;
    flock(dirfd(folder_), LOCK_UN);
    closedir(folder_);
  }

  size_t free() const { return free_; }

 private:
  DIR* folder_;
  size_t free_ = 0;
};

// Writing all of a large allocation would fill the disk, so this leaves out its
// middle.
void Scramble(std::byte* memory, size_t size) {
  const size_t end = size <= kGranularity ? size : 64 << 10;
  std::memset(memory, 0xdb, end);
  std::memset(memory + size - end, 0xdb, end);
}

// Places `range` at new addresses.
bool Place(Range& range) {
  const size_t size = range.physical.size;
  const CUdeviceptr start = Reserve(size);
  if (start == 0) return false;
  range.addresses = {AsAddress(start),
                     [size](std::byte* data) { munmap(data, size); }};
  range.base = start + range.offset;
  return true;
}

// Places `range` behind the last small allocation, if their 2 MiB have room.
bool Pack(Range& range, int gpu) {
  struct Packing {
    std::map<std::string, size_t> used_by_file;
  };
  for (const auto& [base, other] : The<Memory>().ranges) {
    if (other.kind != range.kind || other.size > kLargestPacked ||
        other.physical.gpu() != gpu) {
      continue;
    }
    size_t& used = The<Packing>().used_by_file[other.physical.file];
    used = std::max(used, RoundUp(other.offset + other.size, kAlignment));
    if (used + range.size > kGranularity) continue;
    range.physical = other.physical;
    range.addresses = other.addresses;
    range.offset = std::exchange(used, used + RoundUp(range.size, kAlignment));
    range.base = base - other.offset + range.offset;
    return true;
  }
  return false;
}

CUresult AllocateRange(CUdeviceptr* base, size_t size, Kind kind) {
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  const int gpu = CurrentContext()->gpu;
  Range range{.size = size, .kind = kind, .physical = {}};
  if (size > kLargestPacked || !Pack(range, gpu)) {
    range.physical = Allocate(gpu, RoundUp(size, kGranularity));
    if (range.physical.host == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
    close(std::exchange(range.physical.fd, -1));
    if (!Place(range)) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *base = range.base;
  AddRange(std::move(range));
  return CUDA_SUCCESS;
}

// The contents of the file that a legacy handle names. Its exporter holds the
// file until it frees the memory, and each importer has a read lock on it.
struct IpcRecord {
  char file[48];
  size_t file_size;
  size_t offset;
  size_t size;
};

bool IsOpenElsewhere(const Range& range) {
  const int fd = OpenFile(range.ipc_file);
  if (fd < 0) return false;
  struct flock lock{};
  lock.l_type = F_WRLCK;
  fcntl(fd, F_OFD_GETLK, &lock);
  close(fd);
  return lock.l_type != F_UNLCK;
}

// The start and size of the reservation that holds `range`.
std::pair<CUdeviceptr, size_t> ReservationOf(const Range& range) {
  if (range.kind != Kind::kVirtual) return {range.base, range.size};
  return *std::prev(The<Memory>().reservations.upper_bound(range.base));
}

}  // namespace

Physical Allocate(int gpu, size_t size) {
  const Census census(gpu);
  Physical physical{NewFileName(PrefixOf(gpu)), size};
  if (size > census.free()) return physical;
  physical.fd = CreateHeldFile(physical.file, size);
  physical.host = MapFile(physical.fd, size);
  if (physical.host == nullptr) {
    close(physical.fd);
    return physical;
  }
  Scramble(physical.host.get(), size);
  Trace("allocate", gpu, size);
  return physical;
}

// At a random place, since processes forked from one would agree on the next.
CUdeviceptr Reserve(size_t size) {
  std::random_device random;
  const CUdeviceptr hint =
      (CUdeviceptr{0x7e} << 40) + (random() % (1 << 18)) * kGranularity;
  void* found = mmap(AsAddress(hint), size + kGranularity, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (found == MAP_FAILED) return 0;
  const auto start = reinterpret_cast<CUdeviceptr>(found);
  const CUdeviceptr base =
      (start + kGranularity - 1) / kGranularity * kGranularity;
  const CUdeviceptr end = (base + size + 4095) / 4096 * 4096;
  if (base > start) munmap(found, base - start);
  munmap(AsAddress(end), start + size + kGranularity - end);
  return base;
}

void AddRange(Range range) {
  struct Ids {
    uint64_t last = 0;
  };
  range.buffer_id = ++The<Ids>().last;
  const CUdeviceptr base = range.base;
  The<Memory>().ranges.emplace(base, std::move(range));
}

Range* Find(CUdeviceptr pointer) {
  auto& ranges = The<Memory>().ranges;
  const auto after = ranges.upper_bound(pointer);
  if (after == ranges.begin()) return nullptr;
  Range& range = std::prev(after)->second;
  return pointer < range.base + range.size ? &range : nullptr;
}

Range* FindAt(CUdeviceptr base, Kind kind) {
  Range* range = Find(base);
  return range && range->base == base && range->kind == kind ? range : nullptr;
}

bool IsMapped(CUdeviceptr pointer, size_t size) {
  const Range* range = Find(pointer);
  while (range != nullptr && range->base + range->size < pointer + size) {
    if (range->kind != Kind::kVirtual) return false;
    range = FindAt(range->base + range->size, Kind::kVirtual);
  }
  return range != nullptr;
}

void* Translate(CUdeviceptr pointer, size_t size) {
  const Range* range = Find(pointer);
  if (range == nullptr || RunningContext() == nullptr || !range->accessible ||
      range->physical.gpu() != RunningContext()->gpu ||
      (range->kind == Kind::kOpened && !IsHeld(range->ipc_file))) {
    return nullptr;
  }
  const CUdeviceptr end = range->base + range->size;
  if (pointer + size > end &&
      (range->kind != Kind::kVirtual ||
       Translate(end, pointer + size - end) != range->host() + range->size)) {
    return nullptr;
  }
  return range->host() + (pointer - range->base);
}

}  // namespace tine::fake_cuda

using namespace tine::fake_cuda;  // NOLINT(google-build-using-namespace)

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  FAKE_CALL(kContext);
  *free = Census(CurrentContext()->gpu).free();
  *total = kGpuBytes;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemGetInfo, 3020);

CUresult cuMemAlloc(CUdeviceptr* base, size_t size) {
  FAKE_UNSAFE_CALL(kContext);
  return AllocateRange(base, size, Kind::kPlain);
}
FAKE_OFFER(cuMemAlloc, 3020);

CUresult cuMemAllocManaged(CUdeviceptr* base, size_t size, unsigned) {
  FAKE_CALL(kContext);
  return AllocateRange(base, size, Kind::kManaged);
}
FAKE_OFFER(cuMemAllocManaged, 6000);

CUresult cuMemAllocAsync(CUdeviceptr* base, size_t size, CUstream) {
  FAKE_CALL(kContext);
  return AllocateRange(base, size, Kind::kPooled);
}
FAKE_OFFER(cuMemAllocAsync, 11020);

CUresult cuMemFree(CUdeviceptr base) {
  FAKE_UNSAFE_CALL(kContext);
  const Range* range = Find(base);
  if (range == nullptr || range->base != base || range->kind == Kind::kOpened ||
      range->kind == Kind::kVirtual) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (IsOpenElsewhere(*range)) {
    const Call counted("FreedWhileOpen", Needs::kInit);
  }
  const CUresult result = FinishContext(CurrentContext());
  The<Memory>().ranges.erase(base);
  return result;
}
FAKE_OFFER(cuMemFree, 3020);

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size,
                              CUdeviceptr pointer) {
  FAKE_CALL(kContext);
  const Range* range = Find(pointer);
  if (range == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = range->base;
  if (size != nullptr) *size = range->size;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuMemGetAddressRange, 3020);

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute,
                               CUdeviceptr pointer) {
  FAKE_CALL(kHealth);
  const Range* range = Find(pointer);
  if (range == nullptr) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Answer<unsigned>(out, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Answer(out, ContextOfGpu(range->physical.gpu())->ordinal);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return Answer(out, range->buffer_id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return Answer(out, ReservationOf(*range).first);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return Answer(out, ReservationOf(*range).second);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Answer<unsigned>(out, range->kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return Answer<const void*>(
          out, range->kind == Kind::kPooled ? range : nullptr);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return Answer<unsigned>(
          out, range->kind == Kind::kPlain || range->kind == Kind::kOpened);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}
FAKE_OFFER(cuPointerGetAttribute, 4000);

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr base) {
  FAKE_CALL(kContext);
  Range* range = FindAt(base, Kind::kPlain);
  if (range == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (range->ipc_hold == nullptr) {
    range->ipc_file = NewFileName("ipc-");
    const int fd = CreateHeldFile(range->ipc_file, sizeof(IpcRecord));
    range->ipc_hold = MapFile(fd, sizeof(IpcRecord));
    close(fd);
    if (range->ipc_hold == nullptr) return CUDA_ERROR_MAP_FAILED;
    IpcRecord record{{}, range->physical.size, range->offset, range->size};
    range->physical.file.copy(record.file, sizeof record.file - 1);
    Answer(range->ipc_hold.get(), record);
  }
  WatchForLateWrites();
  *handle = {};
  range->ipc_file.copy(handle->reserved, sizeof *handle - 1);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuIpcGetMemHandle, 4010);

CUresult cuIpcOpenMemHandle(CUdeviceptr* base, CUipcMemHandle handle,
                            unsigned flags) {
  FAKE_CALL(kContext);
  const std::string name(handle.reserved,
                         strnlen(handle.reserved, sizeof handle));
  if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS ||
      !name.starts_with("ipc-") || !IsHeld(name)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (auto& [start, range] : The<Memory>().ranges) {
    if (range.ipc_file != name) continue;
    if (range.kind != Kind::kOpened) return CUDA_ERROR_INVALID_CONTEXT;
    ++range.opens;
    *base = start;
    return CUDA_SUCCESS;
  }
  int fd = OpenFile(name);
  struct flock lock{};
  lock.l_type = F_RDLCK;
  fcntl(fd, F_OFD_SETLK, &lock);
  Range range{.kind = Kind::kOpened,
              .physical = {},
              .ipc_file = name,
              .ipc_hold = MapFile(fd, sizeof(IpcRecord))};
  close(fd);
  if (range.ipc_hold == nullptr) return CUDA_ERROR_MAP_FAILED;
  IpcRecord record;
  std::memcpy(&record, range.ipc_hold.get(), sizeof record);
  fd = OpenFile(record.file);
  range.physical = {record.file, record.file_size,
                    MapFile(fd, record.file_size)};
  close(fd);
  range.offset = record.offset;
  range.size = record.size;
  if (range.physical.host == nullptr ||
      range.physical.gpu() != CurrentContext()->gpu || !Place(range)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *base = range.base;
  AddRange(std::move(range));
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuIpcOpenMemHandle, 11000);

CUresult cuIpcCloseMemHandle(CUdeviceptr base) {
  FAKE_CALL(kContext);
  Range* range = FindAt(base, Kind::kOpened);
  if (range == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (--range->opens == 0) The<Memory>().ranges.erase(base);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuIpcCloseMemHandle, 4010);
