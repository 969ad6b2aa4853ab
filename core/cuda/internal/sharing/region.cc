#include "tine/core/cuda/internal/sharing/region.h"

#include <fcntl.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

std::string AllocationOf(const Gpu& gpu, size_t size) {
  return absl::StrCat("allocate ", size, " bytes on cuda:", gpu.index);
}

class VirtualRegion final : public Region {
 public:
  // Takes ownership of `memory`, even on an error. `file` is null for new
  // memory.
  static absl::StatusOr<RegionPtr> Map(const Gpu& gpu,
                                       CUmemGenericAllocationHandle memory,
                                       size_t size, DescriptorPtr file) {
    CUdeviceptr base = 0;
    absl::Cleanup undo = [&] {
      if (base != 0) driver().MemAddressFree(base, size);
      driver().MemRelease(memory);
    };
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().MemAddressReserve(&base, size, 0, 0, 0),
                   "reserve GPU addresses"));
    auto region = std::make_shared<VirtualRegion>(gpu, base, size, memory,
                                                  std::move(file));
    std::move(undo).Cancel();
    CUresult result = driver().MemMap(base, size, 0, memory, 0);
    region->mapped_ = result == CUDA_SUCCESS;
    if (region->mapped_) {
      CUmemAccessDesc access{};
      access.location = ShareableMemoryOn(gpu).location;
      access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      result = driver().MemSetAccess(base, size, &access, 1);
    }
    TINE_RETURN_IF_ERROR(CudaStatus(result, "map GPU memory"));
    return region;
  }

  VirtualRegion(const Gpu& gpu, CUdeviceptr base, size_t size,
                CUmemGenericAllocationHandle memory, DescriptorPtr file)
      : Region(gpu, base, size), memory_(memory), file_(std::move(file)) {}

  ~VirtualRegion() override {
    if (InBadFork()) return;
    const GpuScope scope(gpu());
    if (mapped_) driver().MemUnmap(ToDevicePointer(data()), size());
    driver().MemAddressFree(ToDevicePointer(data()), size());
    driver().MemRelease(memory_);
  }

  bool is_legacy() const override { return false; }

  absl::StatusOr<RegionKey> Key() override {
    const std::lock_guard lock(mutex_);
    if (file_) return RegionKey{.file = file_};
    const GpuScope scope(gpu());
    TINE_ASSIGN_OR_RETURN(file_, ExportVirtualMemory(memory_));
    return RegionKey{.file = file_};
  }

 private:
  CUmemGenericAllocationHandle memory_;
  bool mapped_ = false;
  std::mutex mutex_;
  DescriptorPtr file_;
};

// The regions behind the legacy handles that this process has made or opened.
// It cannot open its own handles, and need not open another process's twice.
class KnownHandles {
 public:
  RegionPtr Find(const CUipcMemHandle& handle) {
    const std::lock_guard lock(mutex_);
    auto [entry, end] = regions_.equal_range(BytesOf(handle));
    for (; entry != end; ++entry) {
      if (RegionPtr region = entry->second.lock()) return region;
    }
    return nullptr;
  }

  void Add(const CUipcMemHandle& handle, std::weak_ptr<Region> region) {
    const std::lock_guard lock(mutex_);
    std::erase_if(regions_,
                  [](const auto& entry) { return entry.second.expired(); });
    regions_.emplace(BytesOf(handle), std::move(region));
  }

 private:
  static std::string BytesOf(const CUipcMemHandle& handle) {
    return {handle.reserved, sizeof handle.reserved};
  }

  std::mutex mutex_;
  std::multimap<std::string, std::weak_ptr<Region>> regions_;
};

class LegacyRegion final : public Region {
 public:
  // `handle` is set for another process's memory.
  LegacyRegion(const Gpu& gpu, CUdeviceptr base, size_t size,
               std::shared_ptr<const void> owner,
               std::optional<CUipcMemHandle> handle = std::nullopt)
      : Region(gpu, base, size), owner_(std::move(owner)), handle_(handle) {}

  bool is_legacy() const override { return true; }

  absl::StatusOr<RegionKey> Key() override {
    const std::lock_guard lock(mutex_);
    if (handle_) return RegionKey{.handle = *handle_};
    const GpuScope scope(gpu());
    TINE_ASSIGN_OR_RETURN(const CUipcMemHandle handle,
                          ExportLegacyMemory(ToDevicePointer(data())));
    RememberLegacyHandle(handle, weak_from_this());
    handle_ = handle;
    return RegionKey{.handle = handle};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::mutex mutex_;
  std::optional<CUipcMemHandle> handle_;
};

// An owner of `base`, which calls `release` on it when its last copy is
// destroyed.
std::shared_ptr<const void> Owning(const Gpu& gpu, CUdeviceptr base,
                                   CUresult (*release)(CUdeviceptr)) {
  return {FromDevicePointer(base), [&gpu, release](const void* address) {
            if (InBadFork()) return;
            const GpuScope scope(gpu);
            release(ToDevicePointer(address));
          }};
}

}  // namespace

absl::StatusOr<RegionPtr> CreateVirtualRegion(const Gpu& gpu, size_t size) {
  const GpuScope scope(gpu);
  const CUmemAllocationProp properties = ShareableMemoryOn(gpu);
  CUmemGenericAllocationHandle memory = 0;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemCreate(&memory, size, &properties, 0),
                 AllocationOf(gpu, size)));
  return VirtualRegion::Map(gpu, memory, size, nullptr);
}

absl::StatusOr<RegionPtr> CreateLegacyRegion(const Gpu& gpu, size_t size) {
  const GpuScope scope(gpu);
  CUdeviceptr base = 0;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemAlloc(&base, size), AllocationOf(gpu, size)));
  return std::make_shared<LegacyRegion>(gpu, base, size,
                                        Owning(gpu, base, driver().MemFree));
}

absl::StatusOr<RegionPtr> OpenVirtualRegion(const Gpu& gpu, DescriptorPtr file,
                                            size_t size) {
  const GpuScope scope(gpu);
  CUmemGenericAllocationHandle memory = 0;
  // The descriptor goes in as the pointer's value.
  TINE_RETURN_IF_ERROR(CudaStatus(driver().MemImportFromShareableHandle(
                                      &memory, FromDevicePointer(file->get()),
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                                  "open another process's GPU memory"));
  return VirtualRegion::Map(gpu, memory, size, std::move(file));
}

absl::StatusOr<RegionPtr> OpenLegacyRegion(const Gpu& gpu,
                                           const CUipcMemHandle& handle,
                                           std::optional<size_t> size) {
  KnownHandles& known = PerProcess<KnownHandles>();
  if (RegionPtr region = known.Find(handle)) return region;
  const GpuScope scope(gpu);
  CUdeviceptr base = 0;
  TINE_RETURN_IF_ERROR(CudaStatus(
      driver().IpcOpenMemHandle(&base, handle,
                                CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
      "open a CUDA IPC handle, whose exporter must still have the memory"));
  std::shared_ptr<const void> owner =
      Owning(gpu, base, driver().IpcCloseMemHandle);
  if (!size) {
    TINE_RETURN_IF_ERROR(
        CudaStatus(driver().MemGetAddressRange(nullptr, &size.emplace(), base),
                   "measure another process's GPU memory"));
  }
  RegionPtr region = std::make_shared<LegacyRegion>(gpu, base, *size,
                                                    std::move(owner), handle);
  known.Add(handle, region);
  return region;
}

void RememberLegacyHandle(const CUipcMemHandle& handle,
                          std::weak_ptr<Region> region) {
  PerProcess<KnownHandles>().Add(handle, std::move(region));
}

absl::StatusOr<DescriptorPtr> ExportVirtualMemory(
    CUmemGenericAllocationHandle memory) {
  // The export runs outside ForkGuard, since the driver may block or fork. At
  // worst, a child forked at this instant holds the memory until it ends.
  int fd = -1;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemExportToShareableHandle(
                     &fd, memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                 "get a descriptor for GPU memory (see `ulimit -n`)"));
  const ForkGuard guard;
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return Descriptor::Adopt(guard, OnFork::kClose, fd);
}

absl::StatusOr<CUipcMemHandle> ExportLegacyMemory(CUdeviceptr base) {
  CUipcMemHandle handle{};
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().IpcGetMemHandle(&handle, base), "share GPU memory"));
  return handle;
}

}  // namespace tine::internal
