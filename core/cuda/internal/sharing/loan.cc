#include "tine/core/cuda/internal/sharing/loan.h"

#include <sys/file.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/sharing/sweeper.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constinit std::atomic<uint64_t> next_id{1};

struct Ledger {
  struct Entry {
    // Needs the ledger's lock, or a new lease could meet this test's.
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
  Ledger& ledger = PerProcess<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  auto entry = ledger.out.find(id);
  if (entry == ledger.out.end()) {
    TINE_ASSIGN_OR_RETURN(
        DescriptorPtr file,
        CreateMemoryFile("tine-cuda-lease", 0, OnFork::kClose));
    entry =
        ledger.out.emplace(id, Ledger::Entry{std::move(loan), std::move(file)})
            .first;
    KeepSweeping(&CollectLoans);
  }
  TINE_ASSIGN_OR_RETURN(DescriptorPtr lease,
                        Reopen(entry->second.file->get(), OnFork::kClose));
  if (flock(lease->get(), LOCK_SH | LOCK_NB) != 0) {
    return ErrnoError(errno, "lease GPU memory");
  }
  return lease;
}

// A fast sender would run out of descriptors between two sweeps.
bool LedgerHasGrown() {
  Ledger& ledger = PerProcess<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  return ledger.out.size() > ledger.collect_at;
}

}  // namespace

Loan::Loan(RegionPtr region, size_t offset, size_t size, bool writable)
    : GpuStorage(std::move(region), offset, size, writable), id_(next_id++) {}

Loan::~Loan() {
  if (!exported_ || region()->is_legacy() || InBadFork()) return;
  if (const absl::StatusOr<PeerPtr> self = Peer::Self(); self.ok()) {
    ++(*self)->board().frees;
  }
}

absl::StatusOr<Handle> Loan::Export() const {
  TINE_RETURN_IF_ERROR(CheckReadable());
  TINE_RETURN_IF_ERROR(region()->Key().status());
  if (LedgerHasGrown()) CollectLoans();
  TINE_ASSIGN_OR_RETURN(const PeerPtr self, Peer::Self());
  TINE_ASSIGN_OR_RETURN(DescriptorPtr lease,
                        TakeLease(id_, shared_from_this()));
  exported_ = true;
  return MakeHandle(*self, id_, std::move(lease));
}

bool Loan::IsOut() const {
  Ledger& ledger = PerProcess<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  const auto entry = ledger.out.find(id_);
  return entry != ledger.out.end() && entry->second.IsLeased();
}

std::shared_ptr<const Loan> FindLoan(uint64_t id) {
  Ledger& ledger = PerProcess<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  const auto entry = ledger.out.find(id);
  return entry == ledger.out.end() ? nullptr : entry->second.loan;
}

bool CollectLoans() {
  // Destroyed after the lock is released, since they may run a user's deleter.
  std::vector<std::shared_ptr<const Loan>> back;
  Ledger& ledger = PerProcess<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  std::erase_if(ledger.out, [&](const auto& entry) {
    if (entry.second.IsLeased()) return false;
    back.push_back(entry.second.loan);
    return true;
  });
  ledger.collect_at = ledger.out.size() + 16;
  return !ledger.out.empty();
}

bool HasLegacyLoans() {
  Ledger& ledger = PerProcess<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  return std::ranges::any_of(ledger.out, [](const auto& entry) {
    return entry.second.loan->region()->is_legacy();
  });
}

}  // namespace tine::internal
