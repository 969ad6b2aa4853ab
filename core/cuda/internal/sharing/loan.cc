#include "tine/core/cuda/internal/sharing/loan.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"
#include "tine/core/cuda/internal/sharing/ledger.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

using Clock = std::chrono::steady_clock;

// How long wrapped memory that no tensor uses stays mapped after its last send.
constexpr auto kKeptFor = std::chrono::seconds(1);
// A running borrower answers a recall well within the first. After the second
// it is taken to be stopped; it will unmap the memory without touching it.
constexpr auto kUsualAnswer = std::chrono::seconds(1);
constexpr auto kLastAnswer = std::chrono::seconds(5);
// How long the driver gets to stop a dead borrower's kernels, where the memory
// must go back to its owner in the end.
constexpr auto kTeardown = std::chrono::seconds(2);

// Whether a piece lacks an owner, its size, and its address. So the first piece
// is the best one to keep.
using PieceKey = std::tuple<bool, size_t, const std::byte*>;
using Pieces = std::multimap<PieceKey, StoragePtr>;

// A loan that is out, or that a borrower has mapped.
struct Entry {
  const Region& region() const { return *loan->region(); }
  bool is_fragile() const {
    return region().is_legacy() || region().is_foreign();
  }

  bool IsOut(Clock::time_point now) {
    if (!wholes[0].expired() || !wholes[1].expired()) return true;
    if (ledger == nullptr) return false;
    const Ledger::Survey survey = ledger->TakeSurvey(*opening);
    if (survey.abandoned) {
      loan->SetAbandoned();
      if (is_fragile()) out_until = now + kTeardown;
    }
    return survey.in_use || now < out_until;
  }

  // Whether freeing the memory now would be undefined, or would free nothing.
  bool IsMapped() const {
    return ledger && (Ledger::HasSeats(*opening) ||
                      (!is_fragile() && Ledger::HasStandingLeases(*opening)));
  }

  // Any one piece keeps a foreign allocation valid, so this moves the others to
  // `released`. It prefers one that a tensor holds anyway.
  void KeepOnePiece(Pieces& released) {
    if (sent.empty()) return;
    const bool ownerless = std::get<0>(sent.begin()->first);
    auto best = std::ranges::find_if(sent, [&](const auto& piece) {
      return std::get<0>(piece.first) == ownerless &&
             piece.second.use_count() > 1;
    });
    if (best == sent.end()) best = sent.begin();
    if (!ownerless || kept.empty() || std::get<0>(kept.begin()->first)) {
      released.merge(kept);
      kept.insert(sent.extract(best));
    }
    released.merge(sent);
  }

  // Whether only this entry keeps the memory, or the piece that is kept.
  bool IsUnused() const {
    return kept.empty() ? loan.use_count() == 1
                        : kept.begin()->second.use_count() == 1;
  }

  void AskBack(Clock::time_point now) {
    if (!recalled_at) recalled_at = now;
    if (ledger) ledger->SetRecalled(true);
  }

  std::shared_ptr<Loan> loan;
  // The read-only and the writable result of Lend.
  std::array<std::weak_ptr<Storage>, 2> wholes;
  // Made by the first export.
  LedgerPtr ledger;
  DescriptorPtr opening;
  Pieces sent;
  Pieces kept;
  Clock::time_point lent_at;
  Clock::time_point out_until;
  std::optional<Clock::time_point> recalled_at;
};

struct LoanTable {
  std::mutex mutex;
  std::map<const Loan*, Entry> entries;
  const Loan* last_lent = nullptr;
  // A fast sender that left collecting to the polling thread would run out of
  // descriptors or memory, so it collects when these have grown enough.
  size_t new_entries = 0;
  size_t new_bytes = 0;
};

// All of a region, while a message in this process refers to it.
class Whole final : public GpuStorage {
 public:
  Whole(std::shared_ptr<Loan> loan, bool writable)
      : GpuStorage(loan->region(), 0, loan->region()->size(), writable),
        loan_(std::move(loan)) {}

  absl::StatusOr<Handle> Export() const override {
    TINE_RETURN_IF_ERROR(CheckReadable());
    LoanTable& loans = PerProcess<LoanTable>();
    std::unique_lock lock(loans.mutex);
    // The entry stays while this storage lives.
    Entry& entry = loans.entries.at(loan_.get());
    if (entry.ledger == nullptr) {
      TINE_ASSIGN_OR_RETURN(std::tie(entry.ledger, entry.opening),
                            Ledger::Create());
    }
    entry.ledger->SetRecalled(false);
    lock.unlock();
    return MakeHandle(*entry.ledger, entry.opening);
  }

 private:
  std::shared_ptr<Loan> loan_;
};

bool Poll() { return CollectLoans(Recall::kStale).any; }

void CollectIfGrown(const Gpu& gpu) {
  LoanTable& loans = PerProcess<LoanTable>();
  {
    const std::lock_guard lock(loans.mutex);
    if (loans.new_entries < 16 && loans.new_bytes < gpu.idle_limit() / 4) {
      return;
    }
  }
  CollectLoans(Recall::kStale);
}

}  // namespace

StoragePtr Loan::Lend(bool writable, bool has_owner, const StoragePtr& piece) {
  // Its Export gives the error.
  if (InBadFork()) return std::make_shared<Whole>(shared_from_this(), writable);
  LoanTable& loans = PerProcess<LoanTable>();
  StoragePtr whole;
  {
    const std::lock_guard lock(loans.mutex);
    const auto [place, is_new] = loans.entries.try_emplace(this);
    Entry& entry = place->second;
    if (is_new) {
      entry.loan = shared_from_this();
      ++loans.new_entries;
      KeepPolling(&Poll);
    }
    if (piece != nullptr) {
      // One owner for a range is enough, however often it is wrapped and sent.
      const PieceKey key(!has_owner, piece->size(), piece->data());
      if (!entry.sent.contains(key)) {
        entry.sent.emplace(key, piece);
        loans.new_bytes += piece->size();
      }
    }
    std::weak_ptr<Storage>& known = entry.wholes[writable ? 1 : 0];
    whole = known.lock();
    if (whole != nullptr) return whole;
    known = whole = std::make_shared<Whole>(entry.loan, writable);
    entry.lent_at = Clock::now();
    entry.recalled_at.reset();
    loans.last_lent = this;
  }
  CollectIfGrown(region_->gpu());
  return whole;
}

bool Loan::IsOut() const {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  const auto entry = loans.entries.find(this);
  return entry != loans.entries.end() && entry->second.IsOut(Clock::now());
}

RegionPtr FindLentRegion(uint64_t id) {
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  for (const auto& [loan, entry] : loans.entries) {
    if (entry.ledger && entry.ledger->id() == id) return loan->region();
  }
  return nullptr;
}

LoansLeft CollectLoans(Recall recall) {
  // Destroyed after the mutex is released, since that may run a user's deleter.
  // Moving nodes into them allocates nothing.
  std::map<const Loan*, Entry> ended;
  Pieces released;
  LoanTable& loans = PerProcess<LoanTable>();
  const std::lock_guard lock(loans.mutex);
  const Clock::time_point now = Clock::now();
  LoansLeft left;
  size_t unused_bytes = 0;
  for (auto next = loans.entries.begin(); next != loans.entries.end();) {
    const auto place = next++;
    Entry& entry = place->second;
    const bool wanted = recall == Recall::kFragile && entry.is_fragile();
    if (entry.IsOut(now)) {
      if (wanted && entry.ledger) entry.ledger->SetRecalled(true);
      left.legacy_out = left.legacy_out || entry.region().is_legacy();
    } else if (!entry.IsMapped() ||
               now - entry.recalled_at.value_or(now) > kLastAnswer) {
      entry.AskBack(now);
      ended.insert(loans.entries.extract(place));
      continue;
    } else {
      entry.KeepOnePiece(released);
      bool stale = entry.IsUnused();
      if (stale && recall == Recall::kStale && !entry.kept.empty()) {
        unused_bytes += entry.kept.begin()->second->size();
        stale = now - entry.lent_at > kKeptFor ||
                (unused_bytes > entry.region().gpu().idle_limit() &&
                 place->first != loans.last_lent);
      }
      if (stale || wanted) entry.AskBack(now);
      if (entry.recalled_at && now - *entry.recalled_at < kUsualAnswer) {
        left.returning = true;
      }
    }
    left.any = true;
    left.fragile = left.fragile || entry.is_fragile();
  }
  loans.new_entries = loans.new_bytes = 0;
  return left;
}

}  // namespace tine::internal
