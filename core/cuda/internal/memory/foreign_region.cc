#include "tine/core/cuda/internal/memory/foreign_region.h"

#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// The result is wide and zeroed, since cuda.h says of some attributes only that
// they are "boolean", not how many bytes the driver writes.
std::optional<uint64_t> Ask(CUpointer_attribute attribute,
                            CUdeviceptr pointer) {
  uint64_t value = 0;
  if (driver().PointerGetAttribute(&value, attribute, pointer) !=
      CUDA_SUCCESS) {
    return std::nullopt;
  }
  return value;
}

bool Has(CUpointer_attribute attribute, CUdeviceptr pointer) {
  return Ask(attribute, pointer).value_or(0) != 0;
}

absl::Status CannotLend(std::string_view what) {
  return absl::FailedPreconditionError(absl::StrCat(
      "CUDA cannot share the memory that this tensor wraps, which ", what,
      ". Send a copy made with Clone(). For a torch::Tensor, that is "
      "ToTorch(FromTorch(t)->Clone()); for a module, call FreezeWeights"));
}

class ForeignRegion final : public Region {
 public:
  // Needs the GPU's context. With `whole` false, the range is not one
  // allocation.
  ForeignRegion(const Gpu& gpu, CUdeviceptr base, size_t size, bool whole)
      : Region(gpu, base, size),
        whole_(whole),
        buffer_id_(Ask(CU_POINTER_ATTRIBUTE_BUFFER_ID, base)) {
    CUmemGenericAllocationHandle memory = 0;
    if (!whole) {
      obstacle_ =
          "lies in several mappings of virtual memory, as in PyTorch's "
          "expandable segments";
    } else if (Has(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, base)) {
      is_legacy_ = true;
    } else if (Has(CU_POINTER_ATTRIBUTE_IS_MANAGED, base)) {
      obstacle_ = "is managed (cudaMallocManaged)";
    } else if (Has(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, base) ||
               driver().MemRetainAllocationHandle(&memory, data()) !=
                   CUDA_SUCCESS) {
      obstacle_ = "is from a memory pool (cudaMallocAsync)";
    } else {
      memory_ = memory;
      CUmemAllocationProp properties{};
      driver().MemGetAllocationPropertiesFromHandle(&properties, memory);
      if ((properties.requestedHandleTypes &
           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == 0) {
        obstacle_ =
            "is virtual memory that was made with no exportable handle type "
            "(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)";
      }
    }
  }

  ~ForeignRegion() override {
    if (!memory_ || InBadFork()) return;
    const GpuScope scope(gpu());
    driver().MemRelease(*memory_);
  }

  bool is_legacy() const override { return is_legacy_; }
  bool is_foreign() const override { return true; }
  bool is_one_allocation() const { return whole_; }

  // False if the memory was freed, and other memory has taken its addresses.
  bool IsSameMemory(const ForeignRegion& other) const {
    return size() == other.size() && buffer_id_ &&
           buffer_id_ == other.buffer_id_ && memory_ == other.memory_;
  }

  absl::StatusOr<RegionKey> Key() override {
    if (obstacle_ != nullptr) return CannotLend(obstacle_);
    const std::lock_guard lock(mutex_);
    if (key_) return *key_;
    const absl::StatusOr<RegionKey> key = Export();
    if (key.ok()) return key_.emplace(*key);
    return absl::Status(
        key.status().code(),
        absl::StrCat(key.status().message(),
                     ". If it is another process's, send a Clone()"));
  }

 private:
  absl::StatusOr<RegionKey> Export() {
    const GpuScope scope(gpu());
    RegionKey key;
    if (memory_) {
      TINE_ASSIGN_OR_RETURN(key.file, ExportVirtualMemory(*memory_));
    } else {
      TINE_ASSIGN_OR_RETURN(key.handle,
                            ExportLegacyMemory(ToDevicePointer(data())));
      RememberLegacyHandle(key.handle, weak_from_this());
    }
    return key;
  }

  bool whole_;
  std::optional<uint64_t> buffer_id_;
  bool is_legacy_ = false;
  // Set for virtual memory. While it is retained, no other memory has its
  // value.
  std::optional<CUmemGenericAllocationHandle> memory_;
  // Why it cannot be lent, or null.
  const char* obstacle_ = nullptr;
  std::mutex mutex_;
  std::optional<RegionKey> key_;
};

const ForeignRegion& RegionOf(const Loan& loan) {
  return static_cast<const ForeignRegion&>(*loan.region());
}

class ForeignLoans {
 public:
  // The last loan that starts at or before `data`, if it is alive.
  std::shared_ptr<Loan> Before(const std::byte* data) {
    const std::lock_guard lock(mutex_);
    const auto after = by_start_.upper_bound(data);
    return after == by_start_.begin() ? nullptr
                                      : std::prev(after)->second.lock();
  }

  // Replaces the loans that start within this one, whose memory is gone.
  void Add(const std::shared_ptr<Loan>& loan) {
    const std::byte* const start = loan->region()->data();
    const std::byte* const end = start + loan->region()->size();
    const std::lock_guard lock(mutex_);
    std::erase_if(by_start_, [&](const auto& entry) {
      return entry.second.expired() ||
             (entry.first >= start && entry.first < end);
    });
    by_start_.emplace(start, loan);
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::weak_ptr<Loan>> by_start_;
};

absl::Status CheckIsOn(const Gpu& gpu, CUdeviceptr pointer) {
  const std::optional<uint64_t> index =
      Ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer);
  if (!index || Ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer)
                        .value_or(CU_MEMORYTYPE_HOST) == CU_MEMORYTYPE_HOST) {
    return absl::InvalidArgumentError(
        "The pointer is not to GPU memory. Wrap host memory with "
        "Device::Cpu()");
  }
  if (std::cmp_equal(*index, gpu.index)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The memory is on cuda:", *index, ", not cuda:", gpu.index));
}

absl::StatusOr<std::shared_ptr<ForeignRegion>> AskForRegion(const Gpu& gpu,
                                                            CUdeviceptr pointer,
                                                            size_t size) {
  const GpuScope scope(gpu);
  TINE_RETURN_IF_ERROR(CheckIsOn(gpu, pointer));
  CUdeviceptr base = 0;
  size_t first = 0;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemGetAddressRange(&base, &first, pointer),
                 "find the tensor's GPU allocation"));
  // For virtual memory, a pointer's range is its reservation, of which any part
  // may be mapped. For other memory it is the allocation.
  const CUdeviceptr reserved =
      Ask(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, pointer).value_or(0) +
      Ask(CU_POINTER_ATTRIBUTE_RANGE_SIZE, pointer).value_or(0);
  CUdeviceptr end = base + first;
  while (end - pointer < size) {
    size_t next = 0;
    if (end >= reserved ||
        driver().MemGetAddressRange(nullptr, &next, end) != CUDA_SUCCESS ||
        next == 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The tensor spans ", size, " bytes, but its GPU allocation has only ",
          end - pointer, " from there"));
    }
    end += next;
  }
  return std::make_shared<ForeignRegion>(gpu, base, end - base,
                                         /*whole=*/end == base + first);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Loan>> FindForeignLoan(const Gpu& gpu,
                                                      const std::byte* data,
                                                      size_t size) {
  ForeignLoans& loans = PerProcess<ForeignLoans>();
  std::shared_ptr<Loan> known = loans.Before(data);
  if (known && known->owned_pieces > 0 && &RegionOf(*known).gpu() == &gpu &&
      data + size <= RegionOf(*known).data() + RegionOf(*known).size()) {
    return known;
  }
  TINE_ASSIGN_OR_RETURN(const std::shared_ptr<ForeignRegion> region,
                        AskForRegion(gpu, ToDevicePointer(data), size));
  if (known && RegionOf(*known).data() == region->data() &&
      RegionOf(*known).IsSameMemory(*region)) {
    return known;
  }
  auto loan = std::make_shared<Loan>(region);
  if (region->is_one_allocation()) loans.Add(loan);
  return loan;
}

}  // namespace tine::internal
