#include "tine/core/cuda/internal/sharing/borrowing.h"

#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Kept regions are limited in number because each holds a descriptor.
constexpr size_t kMostKeptRegions = 32;

// The lender's id, and its number for the loan.
using LoanId = std::pair<uint64_t, uint64_t>;

absl::Status Malformed() {
  return absl::DataLossError("A message holds a malformed GPU handle");
}

absl::Status LenderGone(const Peer& lender) {
  return absl::AbortedError(absl::StrCat(
      "The GPU tensor's memory ended with process ", lender.state().pid,
      ", which had shared it by legacy CUDA IPC. To outlive that process, "
      "Clone() the tensor while it runs"));
}

// The lease is in a base class so that it is destroyed after the region: the
// lender must not free legacy memory before this process has closed it.
struct LeaseHolder {
  DescriptorPtr lease;
};

class BorrowedStorage final : private LeaseHolder, public GpuStorage {
 public:
  BorrowedStorage(RegionPtr region, const GpuHandleMetadata& metadata,
                  PeerPtr lender, DescriptorPtr held)
      : LeaseHolder{std::move(held)},
        GpuStorage(std::move(region), metadata.offset, metadata.size,
                   metadata.writable != 0),
        lender_(std::move(lender)),
        loan_(metadata.loan) {}

  // Waits for this process's GPU work, since the lender may reuse the memory as
  // soon as the lease ends.
  ~BorrowedStorage() override {
    if (InBadFork()) return;
    const GpuScope scope(region()->gpu());
    driver().CtxSynchronize();
  }

  absl::Status CheckReadable() const override {
    TINE_RETURN_IF_ERROR(GpuStorage::CheckReadable());
    if (region()->is_legacy() && !lender_->IsAlive()) {
      return LenderGone(*lender_);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Handle> Export() const override {
    TINE_RETURN_IF_ERROR(CheckReadable());
    return MakeHandle(*lender_, loan_, lease);
  }

 private:
  PeerPtr lender_;
  uint64_t loan_;
};

// Mapping is slow, so virtual memory stays mapped after its lease has ended,
// until its lender frees something or dies. Legacy memory cannot: its lender
// may free it only once no one has it open.
class KeptRegions {
 public:
  absl::StatusOr<RegionPtr> Open(const Gpu& gpu, const PeerPtr& lender,
                                 const GpuHandleMetadata& metadata,
                                 DescriptorPtr file) {
    const std::lock_guard lock(mutex_);
    const uint64_t frees = lender->state().frees.load();
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->lender != lender || entry->loan != metadata.loan) continue;
      entry->frees = frees;
      entries_.splice(entries_.begin(), entries_, entry);
      return entry->region;
    }
    TINE_ASSIGN_OR_RETURN(
        RegionPtr region,
        OpenVirtualRegion(gpu, std::move(file), metadata.region_size));
    if (region->size() <= gpu.idle_limit()) {
      entries_.push_front({lender, metadata.loan, frees, region});
      Trim();
      KeepPolling([] { return PerProcess<KeptRegions>().DropStale(); });
    }
    return region;
  }

  void Clear() {
    const std::lock_guard lock(mutex_);
    entries_.clear();
  }

 private:
  struct Entry {
    PeerPtr lender;
    uint64_t loan;
    uint64_t frees;
    RegionPtr region;
  };

  void Trim() {
    std::map<const Gpu*, size_t> bytes;
    size_t count = 0;
    entries_.remove_if([&](const Entry& entry) {
      const Gpu& gpu = entry.region->gpu();
      return (bytes[&gpu] += entry.region->size()) > gpu.idle_limit() ||
             ++count > kMostKeptRegions;
    });
  }

  bool DropStale() {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([](const Entry& entry) {
      return entry.lender->state().frees.load() != entry.frees ||
             !entry.lender->IsAlive();
    });
    return !entries_.empty();
  }

  std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
};

// However often a loan arrives, a process needs only one lease on it.
struct Borrowed {
  std::mutex mutex;
  std::map<LoanId, std::weak_ptr<BorrowedStorage>> by_loan;
};

absl::StatusOr<RegionPtr> OpenRegion(const Gpu& gpu, const PeerPtr& lender,
                                     const GpuHandleMetadata& metadata,
                                     const Handle& handle) {
  if (lender->is_self()) {
    const std::shared_ptr<const Loan> loan = FindLoan(metadata.loan);
    if (loan == nullptr) return Malformed();
    return loan->region();
  }
  if (handle.descriptors.size() > GpuDescriptor::kMemory) {
    return PerProcess<KeptRegions>().Open(
        gpu, lender, metadata, handle.descriptors[GpuDescriptor::kMemory]);
  }
  if (!lender->IsAlive()) return LenderGone(*lender);
  absl::StatusOr<RegionPtr> region =
      OpenLegacyRegion(gpu, metadata.legacy_handle);
  if (!region.ok() && !lender->IsAlive()) return LenderGone(*lender);
  return region;
}

absl::StatusOr<StoragePtr> Borrow(const Gpu& gpu,
                                  const GpuHandleMetadata& metadata,
                                  const Handle& handle) {
  TINE_ASSIGN_OR_RETURN(PeerPtr lender,
                        Peer::Open(handle.descriptors[GpuDescriptor::kLender]));
  const LoanId id(lender->id(), metadata.loan);
  Borrowed& borrowed = PerProcess<Borrowed>();
  const std::lock_guard lock(borrowed.mutex);
  if (StoragePtr known = borrowed.by_loan[id].lock()) return known;
  std::erase_if(borrowed.by_loan,
                [](const auto& entry) { return entry.second.expired(); });
  TINE_ASSIGN_OR_RETURN(RegionPtr region,
                        OpenRegion(gpu, lender, metadata, handle));
  if (metadata.offset > region->size() ||
      metadata.size > region->size() - metadata.offset) {
    return Malformed();
  }
  const auto storage = std::make_shared<BorrowedStorage>(
      std::move(region), metadata, std::move(lender),
      handle.descriptors[GpuDescriptor::kLease]);
  borrowed.by_loan[id] = storage;
  RememberAddress(storage);
  return storage;
}

}  // namespace

absl::StatusOr<StoragePtr> ImportGpuStorage(const Handle& handle) {
  GpuHandleMetadata metadata;
  if (handle.metadata.size() != sizeof metadata ||
      handle.descriptors.size() < GpuDescriptor::kMemory ||
      handle.descriptors.size() > GpuDescriptor::kMemory + 1) {
    return Malformed();
  }
  std::memcpy(&metadata, handle.metadata.data(), sizeof metadata);
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(metadata.gpu));
  // Maps the memory before waiting, so that the mapping overlaps the sender's
  // GPU work.
  TINE_ASSIGN_OR_RETURN(StoragePtr storage, Borrow(*gpu, metadata, handle));
  TINE_ASSIGN_OR_RETURN(const PeerPtr sender,
                        Peer::Open(handle.descriptors[GpuDescriptor::kSender]));
  TINE_RETURN_IF_ERROR(WaitForSenderEvent(*gpu, sender, metadata.sender_event));
  TINE_RETURN_IF_ERROR(storage->CheckReadable());
  return storage;
}

void ReleaseKeptImports() { PerProcess<KeptRegions>().Clear(); }

}  // namespace tine::internal
