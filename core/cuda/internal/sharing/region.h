// One of the driver's allocations, mapped in this process.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_REGION_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_REGION_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// What another process needs to map a region.
struct RegionKey {
  // Under the virtual memory API. Null under legacy IPC, which has the handle.
  DescriptorPtr file = nullptr;
  CUipcMemHandle handle = {};
};

// Thread-safe. In a bad fork, its destructor leaves the driver alone.
class Region : public std::enable_shared_from_this<Region> {
 public:
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  const Gpu& gpu() const { return gpu_; }
  std::byte* data() const { return FromDevicePointer(base_); }
  size_t size() const { return size_; }

  // Whether it ends with the process that allocated it.
  virtual bool is_legacy() const = 0;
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

// New memory. The first needs a multiple of the GPU's granularity.
absl::StatusOr<RegionPtr> CreateVirtualRegion(const Gpu& gpu, size_t size);
absl::StatusOr<RegionPtr> CreateLegacyRegion(const Gpu& gpu, size_t size);

// Another process's.
absl::StatusOr<RegionPtr> OpenVirtualRegion(const Gpu& gpu, DescriptorPtr file,
                                            size_t size);
absl::StatusOr<RegionPtr> OpenLegacyRegion(const Gpu& gpu,
                                           const CUipcMemHandle& handle);

// The user's allocation around `address`, valid while `owner` lives.
absl::StatusOr<RegionPtr> FindForeignRegion(const Gpu& gpu,
                                            const std::byte* address,
                                            std::shared_ptr<const void> owner);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_REGION_H_
