#include "tine/core/cuda/internal/sharing/ledger.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <map>
#include <mutex>
#include <random>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/os/internal/byte_lock.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr uint32_t kSeats = 2000;
constexpr uint32_t kStandingLeases = 250;

// The bytes of the file that are locked.
constexpr off_t kLenderByte = 0;
constexpr off_t kLeaseByte = 1;
constexpr off_t kFirstSeatByte = 2;
constexpr off_t kFirstStandingByte = kFirstSeatByte + kSeats;

// A standing lease's entry, which changes in one step.
struct alignas(uint64_t) StandingEntry {
  uint32_t serial;
  uint16_t messages;
  uint16_t state;

  bool Is(StandingId lease, Standing wanted) const {
    return serial == lease.serial && state == static_cast<uint16_t>(wanted);
  }
};
static_assert(std::atomic<StandingEntry>::is_always_lock_free);

// An error counts as a lock, so that it never frees memory that is in use.
bool IsLocked(const Descriptor& opening, off_t first, off_t count = 1) {
  struct flock range = ByteRange(F_WRLCK, first, count);
  return fcntl(opening.get(), F_OFD_GETLK, &range) != 0 ||
         range.l_type != F_UNLCK;
}

absl::Status LockError() {
  return ErrnoError(errno, "lock a file to share GPU memory");
}

absl::StatusOr<DescriptorPtr> OpenAndLock(const Descriptor& opening,
                                          int16_t type, off_t byte) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr own,
                        Reopen(opening.get(), OnFork::kClose));
  if (!SetByteLock(*own, type, byte)) return LockError();
  return own;
}

// The ledgers that this process has mapped.
struct Ledgers {
  std::mutex mutex;
  std::map<uint64_t, std::weak_ptr<const Ledger>> by_id;
};

void Remember(const LedgerPtr& ledger) {
  Ledgers& ledgers = PerProcess<Ledgers>();
  const std::lock_guard lock(ledgers.mutex);
  std::erase_if(ledgers.by_id,
                [](const auto& entry) { return entry.second.expired(); });
  ledgers.by_id.emplace(ledger->id(), ledger);
}

LedgerPtr FindLedger(uint64_t id) {
  Ledgers& ledgers = PerProcess<Ledgers>();
  const std::lock_guard lock(ledgers.mutex);
  const auto entry = ledgers.by_id.find(id);
  return entry == ledgers.by_id.end() ? nullptr : entry->second.lock();
}

// `opening` must never be locked: a mapping keeps its locks alive, in a forked
// child too.
absl::StatusOr<Mapping> MapPage(const Descriptor& opening, size_t size) {
  return Mapping::Create(opening.get(), size, PROT_READ | PROT_WRITE,
                         MAP_SHARED);
}

}  // namespace

struct Ledger::Page {
  uint64_t id;
  int64_t lender_pid;
  // Goes up after each new hold, and so before the one that it came from ends.
  // A survey that misses both sees this change.
  std::atomic<uint64_t> holds;
  // Where the search for a free place starts.
  std::atomic<uint32_t> next_seat;
  std::atomic<uint32_t> next_standing;
  std::atomic<uint8_t> recalled;
  std::array<std::atomic<uint8_t>, kSeats> marks;
  std::array<std::atomic<StandingEntry>, kStandingLeases> standing;
};

absl::Status MalformedGpuHandle() {
  return absl::DataLossError("A message holds a malformed GPU handle");
}

Ledger::Page& Ledger::page() const {
  return *reinterpret_cast<Page*>(mapping_.data());
}

absl::StatusOr<std::pair<LedgerPtr, DescriptorPtr>> Ledger::Create() {
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file,
                        CreateReservedFile("tine-cuda-ledger", sizeof(Page)));
  TINE_ASSIGN_OR_RETURN(Mapping mapping, MapPage(*file, sizeof(Page)));
  TINE_ASSIGN_OR_RETURN(DescriptorPtr opening,
                        OpenAndLock(*file, F_WRLCK, kLenderByte));
  std::random_device random;
  LedgerPtr ledger = std::make_shared<const Ledger>(
      std::move(mapping), uint64_t{random()} << 32 | random());
  ledger->page().id = ledger->id();
  ledger->page().lender_pid = getpid();
  Remember(ledger);
  return std::pair(std::move(ledger), std::move(opening));
}

absl::StatusOr<LedgerPtr> Ledger::Open(uint64_t id, const Descriptor& opening) {
  if (LedgerPtr known = FindLedger(id)) return known;
  TINE_ASSIGN_OR_RETURN(const FileInfo info,
                        InspectFile(opening.get(), F_SEAL_SHRINK));
  if (info.size != sizeof(Page)) return MalformedGpuHandle();
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file,
                        Reopen(opening.get(), OnFork::kClose));
  TINE_ASSIGN_OR_RETURN(Mapping mapping, MapPage(*file, sizeof(Page)));
  LedgerPtr ledger = std::make_shared<const Ledger>(std::move(mapping), id);
  if (ledger->page().id != id) return MalformedGpuHandle();
  Remember(ledger);
  return ledger;
}

int64_t Ledger::lender_pid() const { return page().lender_pid; }

bool Ledger::HasLender(const Descriptor& opening) {
  return IsLocked(opening, kLenderByte);
}

bool Ledger::recalled() const { return page().recalled != 0; }

void Ledger::SetRecalled(bool recalled) const {
  page().recalled = recalled ? 1 : 0;
}

absl::StatusOr<DescriptorPtr> Ledger::TakeLease(
    const Descriptor& opening) const {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr lease,
                        OpenAndLock(opening, F_RDLCK, kLeaseByte));
  ++page().holds;
  return lease;
}

absl::StatusOr<Ledger::Seat> Ledger::TakeSeat(const Descriptor& opening) const {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr own,
                        Reopen(opening.get(), OnFork::kClose));
  for (uint32_t tries = 0; tries < kSeats; ++tries) {
    const uint32_t index = page().next_seat++ % kSeats;
    if (!SetByteLock(*own, F_WRLCK, kFirstSeatByte + index)) {
      if (errno != EAGAIN && errno != EACCES) return LockError();
      continue;
    }
    if (page().marks[index] == 0) return Seat{std::move(own), index};
    // A dead borrower's mark is for the lender to find.
    SetByteLock(*own, F_UNLCK, kFirstSeatByte + index);
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("At most ", kSeats,
                   " processes can have the same GPU memory. Send a Clone()"));
}

void Ledger::SetMark(const Seat& seat, bool marked) const {
  page().marks[seat.index] = marked ? 1 : 0;
  if (marked) ++page().holds;
}

bool Ledger::HasSeats(const Descriptor& opening) {
  return IsLocked(opening, kFirstSeatByte, kSeats);
}

absl::StatusOr<std::pair<StandingId, DescriptorPtr>> Ledger::TakeStandingLease(
    const Descriptor& opening) const {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr own,
                        Reopen(opening.get(), OnFork::kClose));
  for (uint32_t tries = 0; tries < kStandingLeases; ++tries) {
    const uint32_t serial = page().next_standing++;
    const uint32_t index = serial % kStandingLeases;
    if (!SetByteLock(*own, F_WRLCK, kFirstStandingByte + index)) continue;
    page().standing[index] = {serial, 0,
                              static_cast<uint16_t>(Standing::kOffered)};
    return std::pair(StandingId{index, serial}, std::move(own));
  }
  return absl::ResourceExhaustedError("A loan has no standing lease left");
}

Standing Ledger::StateOf(StandingId lease) const {
  const StandingEntry entry = page().standing[lease.index % kStandingLeases];
  return entry.serial == lease.serial ? static_cast<Standing>(entry.state)
                                      : Standing::kClosed;
}

bool Ledger::Change(StandingId lease, Standing from, Standing to) const {
  StandingEntry expected{lease.serial, 0, static_cast<uint16_t>(from)};
  return page().standing[lease.index % kStandingLeases].compare_exchange_strong(
      expected, {lease.serial, 0, static_cast<uint16_t>(to)});
}

bool Ledger::CountMessage(StandingId lease) const {
  auto& shared = page().standing[lease.index % kStandingLeases];
  StandingEntry entry = shared;
  StandingEntry more{};
  do {
    if (!entry.Is(lease, Standing::kAccepted) || entry.messages == UINT16_MAX) {
      return false;
    }
    more = entry;
    ++more.messages;
  } while (!shared.compare_exchange_weak(entry, more));
  ++page().holds;
  return true;
}

void Ledger::UncountMessage(StandingId lease) const {
  auto& shared = page().standing[lease.index % kStandingLeases];
  StandingEntry entry = shared;
  StandingEntry fewer{};
  do {
    if (!entry.Is(lease, Standing::kAccepted) || entry.messages == 0) return;
    fewer = entry;
    --fewer.messages;
  } while (!shared.compare_exchange_weak(entry, fewer));
}

bool Ledger::HasStandingLeases(const Descriptor& opening) {
  return IsLocked(opening, kFirstStandingByte, kStandingLeases);
}

Ledger::Survey Ledger::TakeSurvey(const Descriptor& opening) const {
  Survey survey;
  const uint64_t holds = page().holds;
  const uint32_t seats = std::min(page().next_seat.load(), kSeats);
  for (uint32_t index = 0; index < seats && !survey.in_use; ++index) {
    if (page().marks[index] == 0) continue;
    // While this holds the seat's lock, no borrower can take the seat.
    if (!SetByteLock(opening, F_WRLCK, kFirstSeatByte + index)) {
      survey.in_use = true;
      continue;
    }
    if (page().marks[index].exchange(0) != 0) survey.abandoned = true;
    SetByteLock(opening, F_UNLCK, kFirstSeatByte + index);
  }
  const uint32_t leases =
      std::min(page().next_standing.load(), kStandingLeases);
  for (uint32_t index = 0; index < leases && !survey.in_use; ++index) {
    survey.in_use = page().standing[index].load().messages != 0 &&
                    IsLocked(opening, kFirstStandingByte + index);
  }
  survey.in_use =
      survey.in_use || IsLocked(opening, kLeaseByte) || page().holds != holds;
  return survey;
}

}  // namespace tine::internal
