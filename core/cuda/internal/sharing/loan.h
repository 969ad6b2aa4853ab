// The lending side of shared GPU memory.
//
// A region is lent whole, however many tensors lie in it. Its loan is "out"
// while a message or a tensor in another process uses it, as its Ledger tells.
// After that, borrowers may keep it mapped until the lender recalls it. The
// memory stays allocated through both. Everything here is thread-safe.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_LOAN_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_LOAN_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "tine/core/cuda/internal/sharing/region.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// A region that this process allocated or wrapped, and can lend to others.
class Loan : public std::enable_shared_from_this<Loan> {
 public:
  explicit Loan(RegionPtr region) : region_(std::move(region)) {}

  const RegionPtr& region() const { return region_; }

  // The storage to export in place of a piece of the region. The loan is out
  // while that lives. In a foreign region, `piece` is what keeps the memory
  // valid, if it `has_owner`, and is kept until the loan is back.
  StoragePtr Lend(bool writable, bool has_owner = false,
                  const StoragePtr& piece = nullptr);
  bool IsOut() const;
  // Whether a borrower has died while it used the memory. Its kernels may have
  // outlasted its lease, so nothing in the region should be used again.
  bool was_abandoned() const { return abandoned_; }
  void SetAbandoned() { abandoned_ = true; }

  // How many wrapped tensors with an owner lie in the region. While there is
  // one, a foreign region is sure to be the allocation at its addresses.
  std::atomic<int64_t> owned_pieces{0};

 private:
  RegionPtr region_;
  std::atomic<bool> abandoned_{false};
};

// The region of this process's loan whose ledger has that id, or null.
RegionPtr FindLentRegion(uint64_t id);

// Which loans that are back their borrowers are asked to unmap.
enum class Recall : uint8_t {
  // Those that no tensor here uses. Wrapped memory gets a second's delay, since
  // a caller may wrap it anew for each send.
  kStale,
  // The same, with no delay.
  kUnused,
  // Also all whose memory the user may free, or that would end with this
  // process.
  kFragile,
};

// What is left of this process's loans.
struct LoansLeft {
  bool any = false;
  // A legacy loan is out, so the process must not end.
  bool legacy_out = false;
  // A legacy or wrapped loan is out or still mapped.
  bool fragile = false;
  // A recalled loan is still mapped, and is likely to come back in a moment.
  bool returning = false;
};

// Releases what the loans that are back were keeping. That may run a user's
// deleter.
LoansLeft CollectLoans(Recall recall);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_LOAN_H_
