// The part of gpu_memory.h that deals with other libraries and programs.

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/sharing/sender_event.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

StoragePtr AllOf(const RegionPtr& region, bool writable) {
  const auto storage =
      std::make_shared<Loan>(region, 0, region->size(), writable);
  RememberAddress(storage);
  return storage;
}

}  // namespace

absl::StatusOr<StoragePtr> WrapGpuMemory(int device, std::byte* data,
                                         size_t size, bool writable,
                                         std::shared_ptr<const void> owner) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  if (StoragePtr known = FindByAddress(data, size);
      known && known->device().index() == device) {
    return known;
  }
  TINE_ASSIGN_OR_RETURN(RegionPtr region,
                        FindForeignRegion(*gpu, data, std::move(owner)));
  const size_t offset = data - region->data();
  if (size > region->size() - offset) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The tensor spans ", size, " bytes, but its GPU allocation has only ",
        region->size() - offset, " from there"));
  }
  return std::make_shared<Loan>(std::move(region), offset, size, writable);
}

absl::StatusOr<StoragePtr> AllocateLegacy(int device, size_t size) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  // Rounds up to 2 MiB, since the driver packs smaller allocations together and
  // a handle to one would expose its neighbors.
  constexpr size_t kUnit = 2 << 20;
  TINE_ASSIGN_OR_RETURN(
      const RegionPtr region,
      CreateLegacyRegion(*gpu, RoundUp(std::max<size_t>(size, 1), kUnit)));
  return AllOf(region, /*writable=*/true);
}

absl::StatusOr<LegacyHandle> ExportLegacy(GpuPointer pointer) {
  TINE_RETURN_IF_ERROR(pointer.storage.CheckReadable());
  const StoragePtr whole = pointer.storage.LendWhole();
  const RegionPtr& region =
      static_cast<const GpuStorage&>(whole ? *whole : pointer.storage).region();
  if (!region->is_legacy()) {
    return absl::FailedPreconditionError(
        "The tensor is in tine's own GPU memory, which has no "
        "cudaIpcMemHandle. Export a copy made with cuda::CloneForIpc");
  }
  TINE_ASSIGN_OR_RETURN(const RegionKey key, region->Key());
  TINE_RETURN_IF_ERROR(
      SynchronizeStream(region->gpu(), region->gpu().stream()));
  return LegacyHandle{
      .gpu = region->gpu().uuid,
      .memory = std::bit_cast<decltype(LegacyHandle::memory)>(key.handle),
      .offset = static_cast<uint64_t>(pointer.address - region->data())};
}

absl::StatusOr<StoragePtr> OpenLegacy(const LegacyHandle& handle,
                                      bool writable) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(handle.gpu));
  TINE_ASSIGN_OR_RETURN(
      const RegionPtr region,
      OpenLegacyRegion(*gpu, std::bit_cast<CUipcMemHandle>(handle.memory)));
  return AllOf(region, writable);
}

}  // namespace tine::internal
