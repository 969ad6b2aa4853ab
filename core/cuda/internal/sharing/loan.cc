#include "tine/core/cuda/internal/sharing/loan.h"

#include <sys/file.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constinit std::atomic<uint64_t> next_id{1};

// The loans that are out, each with the file that its leases lock.
struct LoanTable {
  struct Entry {
    // Call it with the table's mutex held. It briefly takes an exclusive flock,
    // which would make a lease that is taken at that moment fail.
    bool IsLeased() const {
      return flock(file->get(), LOCK_EX | LOCK_NB) != 0 ||
             flock(file->get(), LOCK_UN) != 0;
    }

    std::shared_ptr<const Loan> loan;
    DescriptorPtr file;
  };

  std::mutex mutex;
  std::map<uint64_t, Entry> out;
  size_t collect_at = 0;
};

absl::StatusOr<DescriptorPtr> TakeLease(uint64_t id,
                                        std::shared_ptr<const Loan> loan) {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  auto entry = loans.out.find(id);
  if (entry == loans.out.end()) {
    TINE_ASSIGN_OR_RETURN(
        DescriptorPtr file,
        CreateMemoryFile("tine-cuda-lease", 0, OnFork::kClose));
    entry = loans.out
                .emplace(id, LoanTable::Entry{std::move(loan), std::move(file)})
                .first;
    KeepPolling(&CollectLoans);
  }
  TINE_ASSIGN_OR_RETURN(DescriptorPtr lease,
                        Reopen(entry->second.file->get(), OnFork::kClose));
  if (flock(lease->get(), LOCK_SH | LOCK_NB) != 0) {
    return ErrnoError(errno, "lease GPU memory");
  }
  return lease;
}

// Whether Export should collect loans itself. A fast sender that left it to the
// polling thread would run out of descriptors.
bool LoanTableHasGrown() {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  return loans.out.size() > loans.collect_at;
}

}  // namespace

Loan::Loan(RegionPtr region, size_t offset, size_t size, bool writable)
    : GpuStorage(std::move(region), offset, size, writable), id_(next_id++) {}

Loan::~Loan() {
  if (!exported_ || region()->is_legacy() || InBadFork()) return;
  if (const absl::StatusOr<PeerPtr> self = Peer::Self(); self.ok()) {
    ++(*self)->state().frees;
  }
}

absl::StatusOr<Handle> Loan::Export() const {
  TINE_RETURN_IF_ERROR(CheckReadable());
  TINE_RETURN_IF_ERROR(region()->Key().status());
  if (LoanTableHasGrown()) CollectLoans();
  TINE_ASSIGN_OR_RETURN(const PeerPtr self, Peer::Self());
  TINE_ASSIGN_OR_RETURN(DescriptorPtr lease,
                        TakeLease(id_, shared_from_this()));
  exported_ = true;
  return MakeHandle(*self, id_, std::move(lease));
}

bool Loan::IsOut() const {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  const auto entry = loans.out.find(id_);
  return entry != loans.out.end() && entry->second.IsLeased();
}

std::shared_ptr<const Loan> FindLoan(uint64_t id) {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  const auto entry = loans.out.find(id);
  return entry == loans.out.end() ? nullptr : entry->second.loan;
}

bool CollectLoans() {
  // The returned loans are destroyed after the mutex is released, since that
  // may run a user's deleter.
  std::vector<std::shared_ptr<const Loan>> back;
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  std::erase_if(loans.out, [&](const auto& entry) {
    if (entry.second.IsLeased()) return false;
    back.push_back(entry.second.loan);
    return true;
  });
  loans.collect_at = loans.out.size() + 16;
  return !loans.out.empty();
}

bool HasLegacyLoans() {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  return std::ranges::any_of(loans.out, [](const auto& entry) {
    return entry.second.loan->region()->is_legacy();
  });
}

}  // namespace tine::internal
