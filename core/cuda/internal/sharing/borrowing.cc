#include "tine/core/cuda/internal/sharing/borrowing.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"
#include "tine/core/cuda/internal/sharing/ledger.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/sharing/peer.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Mappings that no tensor uses are limited in number, since each holds up to
// two descriptors. They cost no GPU memory until their lender frees it, and
// then it recalls them.
constexpr size_t kMostKeptImports = 64;

// A loan as this process has it mapped. Mapping is slow, so it is kept after
// its last tensor, until its lender recalls it or dies.
struct Import {
  LedgerPtr ledger;
  // Declared before `region`, so that it ends after it: the lender must not
  // free legacy memory before this process has closed it.
  Ledger::Seat seat;
  RegionPtr region;
  // A loan that has come back to its lender needs no mapping, and is not kept.
  bool is_own = false;

  // The table's mutex guards the rest.
  int64_t holds = 0;
  uint64_t last_use = 0;
  // The read-only and the writable storage, of tensors and of messages.
  std::array<std::weak_ptr<Storage>, 2> storages = {};
  std::array<std::weak_ptr<Storage>, 2> forwarded = {};
  // The GPU's moment when a storage was dropped with its work unfinished. It
  // counts as one hold.
  std::optional<uint64_t> unfinished = std::nullopt;
  // Kept so that its page stays mapped.
  PeerPtr last_sender = nullptr;
};
using ImportPtr = std::shared_ptr<Import>;

struct ImportTable {
  std::mutex mutex;
  std::map<uint64_t, ImportPtr> by_loan;
  uint64_t uses = 0;
};

// Call it with the table's mutex held.
void EndHold(Import& loan) {
  if (--loan.holds == 0) loan.ledger->SetMark(loan.seat, false);
}

// Keeps an import's seat marked while it lives.
class Hold {
 public:
  // Call it with the table's mutex held.
  explicit Hold(ImportPtr loan) : loan_(std::move(loan)) {
    loan_->last_use = ++PerProcess<ImportTable>().uses;
    if (loan_->holds++ == 0) loan_->ledger->SetMark(loan_->seat, true);
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { End(); }

  const ImportPtr& loan() const { return loan_; }

  // Ends the hold early.
  void End() {
    if (loan_ == nullptr || InBadFork()) return;
    // Destroyed after the mutex is released.
    const ImportPtr loan = std::exchange(loan_, nullptr);
    const std::lock_guard lock(PerProcess<ImportTable>().mutex);
    EndHold(*loan);
  }

 private:
  ImportPtr loan_;
};

enum class Drop : uint8_t {
  kRecalled,
  // Also those whose lender has died, which takes a system call for each.
  kStale,
  kAll,
};

// Drops imports that nothing holds: those that `drop` names, and the oldest
// past the limit. Returns whether any import is left.
bool DropImports(Drop drop) {
  // Destroyed after the mutex is released, since unmapping may wait for the
  // GPU.
  std::map<uint64_t, ImportPtr> dropped;
  ImportTable& table = PerProcess<ImportTable>();
  const std::lock_guard lock(table.mutex);
  size_t kept = 0;
  for (auto next = table.by_loan.begin(); next != table.by_loan.end();) {
    const auto entry = next++;
    Import& loan = *entry->second;
    if (loan.unfinished &&
        loan.region->gpu().HasFinishedSince(*loan.unfinished)) {
      loan.unfinished.reset();
      EndHold(loan);
    }
    if (loan.holds != 0) continue;
    if (drop == Drop::kAll || loan.is_own || loan.ledger->recalled() ||
        (drop == Drop::kStale && !Ledger::HasLender(*loan.seat.opening))) {
      dropped.insert(table.by_loan.extract(entry));
    } else {
      ++kept;
    }
  }
  for (; kept > kMostKeptImports; --kept) {
    dropped.insert(table.by_loan.extract(
        std::ranges::min_element(table.by_loan, {}, [](const auto& entry) {
          return std::pair(entry.second->holds, entry.second->last_use);
        })));
  }
  return !table.by_loan.empty();
}

absl::Status LenderGone(const Ledger& ledger) {
  return absl::AbortedError(absl::StrCat(
      "The GPU tensor's memory ended with process ", ledger.lender_pid(),
      ", which had shared it by legacy CUDA IPC. To outlive that process, "
      "Clone() the tensor while it runs"));
}

// A base class, so that it is destroyed after GpuStorage has let go of the
// region, which can then be unmapped before its seat ends.
class Borrower {
 protected:
  Borrower(ImportPtr loan, bool may_unmap)
      : hold_(std::move(loan)), may_unmap_(may_unmap) {}
  ~Borrower() {
    if (InBadFork()) return;
    hold_.End();
    if (may_unmap_) DropImports(Drop::kRecalled);
  }

  const ImportPtr& loan() const { return hold_.loan(); }

 private:
  Hold hold_;
  bool may_unmap_;
};

// All of an import. A message that forwards the memory holds one of these and
// not the tensors' storage, because a message may be dropped under the
// reactor's lock, where nothing may wait for the GPU.
class ImportedStorage : protected Borrower, public GpuStorage {
 public:
  // Call it with the table's mutex held.
  ImportedStorage(const ImportPtr& loan, bool writable, bool may_unmap)
      : Borrower(loan, may_unmap),
        GpuStorage(loan->region, 0, loan->region->size(), writable) {}

  absl::Status CheckReadable() const final {
    TINE_RETURN_IF_ERROR(GpuStorage::CheckReadable());
    if (region()->is_legacy() && !Ledger::HasLender(*loan()->seat.opening)) {
      return LenderGone(*loan()->ledger);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Handle> Export() const final {
    TINE_RETURN_IF_ERROR(CheckReadable());
    return MakeHandle(*loan()->ledger, loan()->seat.opening);
  }
};

// The storage of received tensors.
class BorrowedStorage final : public ImportedStorage {
 public:
  // Call it with the table's mutex held.
  BorrowedStorage(const ImportPtr& loan, bool writable)
      : ImportedStorage(loan, writable, /*may_unmap=*/true) {}

  // Waits for this process's GPU work, since the lender may reuse the memory as
  // soon as the mark is cleared.
  ~BorrowedStorage() override {
    if (InBadFork() || TryToFinish(region()->gpu())) return;
    const std::lock_guard lock(PerProcess<ImportTable>().mutex);
    if (!std::exchange(loan()->unfinished, region()->gpu().Now())) {
      ++loan()->holds;
    }
  }

  StoragePtr LendWhole() const override {
    if (InBadFork()) return nullptr;
    const std::lock_guard lock(PerProcess<ImportTable>().mutex);
    std::weak_ptr<Storage>& known = loan()->forwarded[writable() ? 1 : 0];
    StoragePtr whole = known.lock();
    if (whole == nullptr) {
      known = whole = std::make_shared<ImportedStorage>(loan(), writable(),
                                                        /*may_unmap=*/false);
    }
    return whole;
  }
};

absl::StatusOr<RegionPtr> OpenRegion(const GpuHandleMetadata& metadata,
                                     const Handle& handle, const Import& loan) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(metadata.gpu));
  if (handle.descriptors.size() > GpuDescriptor::kMemory) {
    return OpenVirtualRegion(*gpu, handle.descriptors[GpuDescriptor::kMemory],
                             metadata.size);
  }
  const Descriptor& opening = *loan.seat.opening;
  if (!Ledger::HasLender(opening)) return LenderGone(*loan.ledger);
  absl::StatusOr<RegionPtr> region =
      OpenLegacyRegion(*gpu, metadata.legacy_handle, metadata.size);
  if (!region.ok() && !Ledger::HasLender(opening)) {
    return LenderGone(*loan.ledger);
  }
  return region;
}

absl::StatusOr<ImportPtr> MapLoan(const GpuHandleMetadata& metadata,
                                  const Handle& handle) {
  // A lender that streams new memory gets the old back at the same pace.
  DropImports(Drop::kRecalled);
  const Descriptor& opening = *handle.descriptors[GpuDescriptor::kLedger];
  auto loan = std::make_shared<Import>();
  TINE_ASSIGN_OR_RETURN(loan->ledger, Ledger::Open(metadata.loan, opening));
  TINE_ASSIGN_OR_RETURN(loan->seat, loan->ledger->TakeSeat(opening));
  loan->region = FindLentRegion(metadata.loan);
  loan->is_own = loan->region != nullptr;
  if (!loan->is_own) {
    TINE_ASSIGN_OR_RETURN(loan->region, OpenRegion(metadata, handle, *loan));
  }
  return loan;
}

// The storage of the loan's import. If the table has none, it takes `mapped`;
// if that is null too, so is the result.
StoragePtr StorageOf(const GpuHandleMetadata& metadata, const ImportPtr& mapped,
                     const PeerPtr& sender) {
  // Declared first, since its destructor takes the mutex.
  std::shared_ptr<BorrowedStorage> storage;
  ImportTable& table = PerProcess<ImportTable>();
  const std::lock_guard lock(table.mutex);
  auto entry = table.by_loan.find(metadata.loan);
  if (entry == table.by_loan.end()) {
    if (mapped == nullptr) return nullptr;
    entry = table.by_loan.emplace(metadata.loan, mapped).first;
    KeepPolling([] { return DropImports(Drop::kStale); });
  }
  Import& loan = *entry->second;
  if (sender != nullptr) loan.last_sender = sender;
  const bool writable = metadata.writable != 0;
  std::weak_ptr<Storage>& known = loan.storages[writable ? 1 : 0];
  if (StoragePtr alive = known.lock()) return alive;
  known = storage = std::make_shared<BorrowedStorage>(entry->second, writable);
  // This process's own region also holds tensors that this storage does not
  // keep from being reused.
  if (!loan.is_own) RememberAddress(storage);
  return storage;
}

}  // namespace

absl::StatusOr<StoragePtr> ImportGpuStorage(const Handle& handle) {
  TINE_ASSIGN_OR_RETURN(const GpuHandleMetadata metadata,
                        GpuHandleMetadata::Of(handle));
  if (metadata.form != GpuHandleMetadata::Form::kFull ||
      !GpuDescriptor::AreAll(handle.descriptors.size())) {
    return MalformedGpuHandle();
  }
  if (InBadFork()) return BadForkError();
  PeerPtr sender;
  if (metadata.sender_event.recording != 0) {
    TINE_ASSIGN_OR_RETURN(
        sender, Peer::Open(metadata.sender,
                           handle.descriptors[GpuDescriptor::kSender]));
  }
  // Maps the memory before waiting, so that the mapping overlaps the sender's
  // GPU work; and with no lock held, since mapping may wait for this process's.
  StoragePtr storage = StorageOf(metadata, nullptr, sender);
  if (storage == nullptr) {
    TINE_ASSIGN_OR_RETURN(const ImportPtr mapped, MapLoan(metadata, handle));
    storage = StorageOf(metadata, mapped, sender);
  }
  if (sender != nullptr) {
    TINE_RETURN_IF_ERROR(WaitForSenderEvent(*sender, metadata.sender_event));
  }
  TINE_RETURN_IF_ERROR(storage->CheckReadable());
  return storage;
}

std::shared_ptr<const void> HoldMappedLoan(uint64_t id) {
  ImportTable& table = PerProcess<ImportTable>();
  const std::lock_guard lock(table.mutex);
  const auto entry = table.by_loan.find(id);
  if (entry == table.by_loan.end()) return nullptr;
  return std::make_shared<const Hold>(entry->second);
}

void ReleaseKeptImports() { DropImports(Drop::kAll); }

}  // namespace tine::internal
