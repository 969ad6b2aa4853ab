// The part of gpu_memory.h that deals with other libraries and programs.

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <utility>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/memory/allocator.h"
#include "tine/core/cuda/internal/memory/foreign_region.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Part of a foreign region, which its owner keeps valid.
class Piece final : public GpuStorage,
                    public std::enable_shared_from_this<Piece> {
 public:
  Piece(std::shared_ptr<Loan> loan, const std::byte* data, size_t size,
        bool writable, std::shared_ptr<const void> owner)
      : GpuStorage(loan->region(), data - loan->region()->data(), size,
                   writable),
        loan_(std::move(loan)),
        owner_(std::move(owner)) {
    if (has_owner()) ++loan_->owned_pieces;
  }

  ~Piece() override {
    if (has_owner()) --loan_->owned_pieces;
  }

  StoragePtr LendWhole() const override {
    return loan_->Lend(writable(), has_owner(),
                       std::const_pointer_cast<Piece>(shared_from_this()));
  }

 private:
  bool has_owner() const { return owner_.use_count() != 0; }

  std::shared_ptr<Loan> loan_;
  std::shared_ptr<const void> owner_;
};

// All of a region that keeps its own memory valid.
class LoneStorage final : public GpuStorage {
 public:
  LoneStorage(const RegionPtr& region, bool writable)
      : GpuStorage(region, 0, region->size(), writable),
        loan_(std::make_shared<Loan>(region)) {}

  // Closing another process's memory does not wait for the work on it.
  ~LoneStorage() override {
    if (!InBadFork()) TryToFinish(region()->gpu());
  }

  StoragePtr LendWhole() const override { return loan_->Lend(writable()); }

 private:
  std::shared_ptr<Loan> loan_;
};

StoragePtr AllOf(const RegionPtr& region, bool writable) {
  const auto storage = std::make_shared<LoneStorage>(region, writable);
  RememberAddress(storage);
  return storage;
}

}  // namespace

absl::StatusOr<StoragePtr> WrapGpuMemory(int device, std::byte* data,
                                         size_t size, bool writable,
                                         std::shared_ptr<const void> owner) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  if (StoragePtr known = FindByAddress(data, size, writable);
      known && known->device().index() == device) {
    return known;
  }
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<Loan> loan,
                        FindForeignLoan(*gpu, data, size));
  return std::make_shared<Piece>(std::move(loan), data, size, writable,
                                 std::move(owner));
}

void NoteForeignUse(const Storage& storage) {
  if (const auto known =
          FindByAddress(storage.data(), storage.size(), /*writable=*/true)) {
    known->NoteForeignUse();
  }
}

absl::StatusOr<StoragePtr> AllocateExactly(const Gpu& gpu, size_t size) {
  TINE_ASSIGN_OR_RETURN(const RegionPtr region, CreateLegacyRegion(gpu, size));
  return AllOf(region, /*writable=*/true);
}

absl::StatusOr<StoragePtr> AllocateLegacy(int device, size_t size) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  // Rounds up to 2 MiB, since the driver packs smaller allocations together and
  // a handle to one would expose its neighbors.
  constexpr size_t kUnit = 2 << 20;
  return AllocateExactly(*gpu, RoundUp(std::max<size_t>(size, 1), kUnit));
}

absl::StatusOr<LegacyHandle> ExportLegacy(GpuPointer pointer) {
  TINE_RETURN_IF_ERROR(pointer.storage.CheckReadable());
  const StoragePtr whole = pointer.storage.LendWhole();
  const RegionPtr& region =
      static_cast<const GpuStorage&>(whole ? *whole : pointer.storage).region();
  TINE_ASSIGN_OR_RETURN(const RegionKey key, region->Key());
  if (!region->is_legacy()) {
    return absl::FailedPreconditionError(
        "The tensor is in virtual memory, as tine's own is, which has no "
        "cudaIpcMemHandle. Export a copy made with cuda::CloneForIpc");
  }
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
      OpenLegacyRegion(*gpu, std::bit_cast<CUipcMemHandle>(handle.memory),
                       std::nullopt));
  // This process's own wrapped memory, which the caller keeps alive.
  if (region->is_foreign()) {
    return WrapGpuMemory(gpu->index, region->data(), region->size(), writable,
                         nullptr);
  }
  return AllOf(region, writable);
}

}  // namespace tine::internal
