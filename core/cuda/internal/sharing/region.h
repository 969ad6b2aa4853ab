// A Region is one of the CUDA driver's allocations, mapped in this process. It
// is shared in one of two ways. Memory of the virtual memory API (cuMemCreate)
// is shared as a descriptor, and outlives the process that made it. Memory from
// cuMemAlloc is shared by "legacy IPC" (cuIpcGetMemHandle), and does not.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_REGION_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_REGION_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// What another process needs to map a region.
struct RegionKey {
  // Set under the virtual memory API. Under legacy IPC it is null, and `handle`
  // is set.
  DescriptorPtr file = nullptr;
  CUipcMemHandle handle = {};
};

// Thread-safe. This process's work on the memory must be done before the region
// is destroyed. In a process that was forked after CUDA had started, the
// destructor makes no driver call.
class Region : public std::enable_shared_from_this<Region> {
 public:
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  const Gpu& gpu() const { return gpu_; }
  std::byte* data() const { return FromDevicePointer(base_); }
  size_t size() const { return size_; }

  // Whether the region uses legacy IPC, and so ends with the process that
  // allocated it.
  virtual bool is_legacy() const = 0;
  // Whether another library allocated it. Such a region does not keep its
  // memory valid, and never frees it.
  virtual bool is_foreign() const { return false; }
  // Exports the region, the first time that it is called.
  virtual absl::StatusOr<RegionKey> Key() = 0;

 protected:
  Region(const Gpu& gpu, CUdeviceptr base, size_t size)
      : gpu_(gpu), base_(base), size_(size) {}

 private:
  const Gpu& gpu_;
  CUdeviceptr base_;
  size_t size_;
};

using RegionPtr = std::shared_ptr<Region>;

// These allocate new memory. A virtual region's `size` must be a multiple of
// the GPU's granularity.
absl::StatusOr<RegionPtr> CreateVirtualRegion(const Gpu& gpu, size_t size);
absl::StatusOr<RegionPtr> CreateLegacyRegion(const Gpu& gpu, size_t size);

// These map another process's memory, from the parts of its RegionKey. With no
// `size`, the driver is asked.
absl::StatusOr<RegionPtr> OpenVirtualRegion(const Gpu& gpu, DescriptorPtr file,
                                            size_t size);
absl::StatusOr<RegionPtr> OpenLegacyRegion(const Gpu& gpu,
                                           const CUipcMemHandle& handle,
                                           std::optional<size_t> size);

// Makes OpenLegacyRegion give `region` for its own handle, which the driver
// would not open in this process.
void RememberLegacyHandle(const CUipcMemHandle& handle,
                          std::weak_ptr<Region> region);
// These make the parts of a RegionKey, and need the GPU's context.
absl::StatusOr<DescriptorPtr> ExportVirtualMemory(
    CUmemGenericAllocationHandle memory);
absl::StatusOr<CUipcMemHandle> ExportLegacyMemory(CUdeviceptr base);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_REGION_H_
