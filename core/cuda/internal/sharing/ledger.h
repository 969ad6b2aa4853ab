// A Ledger says who holds one loan of GPU memory. It is a page of shared
// memory, and locks on bytes of that page's file. Each lock belongs to one
// "opening" of the file, and the kernel drops it when the last descriptor for
// that opening is closed, in a process or in a socket. So a process that is
// killed, or a message that is never read, holds nothing.
//
//   The lender's lock  Lasts as long as the loan.
//   A lease            Travels in a message. The memory is in use.
//   A seat             A borrower's, for as long as it has the memory mapped.
//                      The memory is in use while the seat is marked.
//   A standing lease   Stays with a socket's readers (see standing_leases.h).
//                      The memory is in use while it has messages counted.
//
// Only a process for which the memory is in use may take any of the last three.
// No call here blocks, and all are thread-safe.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_LEDGER_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_LEDGER_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

class Ledger;
using LedgerPtr = std::shared_ptr<const Ledger>;

// The error for a kCuda handle, or a file in one, that makes no sense.
absl::Status MalformedGpuHandle();

// Names a standing lease. Its place in the ledger is used again, but never with
// the same serial number.
struct StandingId {
  uint32_t index = 0;
  uint32_t serial = 0;
  friend bool operator==(StandingId, StandingId) = default;
};

enum class Standing : uint8_t {
  kClosed,    // It has ended, and another may be offered.
  kOffered,   // It is on its way to the reader.
  kAccepted,  // Messages may be counted on it.
  kDeclined,  // The reader cannot keep one.
};

// An `opening` parameter is any descriptor for the ledger's file. Locks that
// belong to that very opening are not seen.
class Ledger {
 public:
  // A new ledger, and the opening that holds the lender's lock.
  static absl::StatusOr<std::pair<LedgerPtr, DescriptorPtr>> Create();
  // The ledger with that id, which is mapped unless this process has it
  // already.
  static absl::StatusOr<LedgerPtr> Open(uint64_t id, const Descriptor& opening);

  Ledger(Mapping mapping, uint64_t id)
      : mapping_(std::move(mapping)), id_(id) {}

  // Random, and so the loan's name in every process.
  uint64_t id() const { return id_; }
  // Only for error messages.
  int64_t lender_pid() const;
  static bool HasLender(const Descriptor& opening);

  // Whether the lender wants each process that does not use the memory to unmap
  // it.
  bool recalled() const;
  void SetRecalled(bool recalled) const;

  absl::StatusOr<DescriptorPtr> TakeLease(const Descriptor& opening) const;

  struct Seat {
    DescriptorPtr opening;
    uint32_t index = 0;
  };
  absl::StatusOr<Seat> TakeSeat(const Descriptor& opening) const;
  // Clear a mark only when the process's GPU work on the memory is done.
  void SetMark(const Seat& seat, bool marked) const;
  static bool HasSeats(const Descriptor& opening);

  // The new lease is kOffered.
  absl::StatusOr<std::pair<StandingId, DescriptorPtr>> TakeStandingLease(
      const Descriptor& opening) const;
  Standing StateOf(StandingId lease) const;
  // Fails unless the lease is in state `from`, with no message counted.
  bool Change(StandingId lease, Standing from, Standing to) const;
  // Fails unless the lease is kAccepted.
  bool CountMessage(StandingId lease) const;
  void UncountMessage(StandingId lease) const;
  static bool HasStandingLeases(const Descriptor& opening);

  struct Survey {
    bool in_use = false;
    // Whether a borrower has died with its seat marked, since the last survey.
    bool abandoned = false;
  };
  // Only for the lender. Once the memory is not in use, only the lender can
  // change that.
  Survey TakeSurvey(const Descriptor& opening) const;

 private:
  struct Page;
  Page& page() const;

  Mapping mapping_;
  uint64_t id_;
};

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_LEDGER_H_
