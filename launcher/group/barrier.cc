#include "tine/launcher/group/barrier.h"

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <new>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/group/internal/lost_peer.h"
#include "tine/launcher/group/internal/peers.h"
#include "tine/launcher/group/internal/presence.h"
#include "tine/launcher/group/internal/shared_block.h"
#include "tine/launcher/internal/transport/futex.h"

namespace tine {
namespace {

using internal::Clock;
using internal::Deadline;
using internal::PeerTable;
using internal::Presence;
using internal::SharedBlock;

// The kernel cannot announce that a lock has ended, so a waiter looks this
// often.
constexpr std::chrono::milliseconds kCheckPeriod(25);
// That waiter may be killed or stopped, and so may the last to arrive before it
// wakes the rest. So the n-th to arrive wakes after n periods, up to this many.
constexpr uint32_t kMostPeriodsAsleep = 40;

// The parts of Shared::word. One word, so that a killed peer tears nothing.
constexpr uint32_t kArrivals = 0x3fff;
constexpr uint32_t kBroken = 0x4000;
constexpr uint32_t kOneRound = 0x8000;
static_assert(kMaxBarrierCount <= kArrivals);

uint32_t RoundOf(uint32_t word) { return word / kOneRound; }

struct Shared {
  std::atomic<uint32_t> word;
  uint32_t count;
  std::atomic<pid_t> lost;
  // In periods, so that one waiter checks on behalf of all.
  std::atomic<int64_t> last_check;
  PeerTable peers;
  // By slot. Last, since its pages are reserved only as peers join.
  Presence waiting[PeerTable::kSlots];
};

absl::Status BrokenError(pid_t lost) {
  return internal::LostPeerError(absl::StrCat(
      "The barrier is broken: ",
      lost > 0 ? absl::StrCat("process ", lost, " ended or let go of it")
               : "a process that it was sent to never took it"));
}

}  // namespace

class Barrier::Peer {
 public:
  static absl::StatusOr<Barrier> Wrap(std::shared_ptr<SharedBlock> block) {
    // The mapping keeps its description open, even in a forked child, so the
    // lock needs another.
    TINE_ASSIGN_OR_RETURN(block->file, PeerTable::Reopen(*block->file));
    Barrier barrier;
    barrier.peer_ = std::make_shared<Peer>();
    barrier.peer_->block_ = std::move(block);
    return barrier;
  }

  static absl::Status Check(const std::shared_ptr<Peer>& peer) {
    return internal::CheckUsable(peer ? peer->block_.get() : nullptr);
  }

  Shared& shared() const { return block_->as<Shared>(); }
  const internal::Descriptor& file() const { return *block_->file; }

  absl::Status Join() {
    if (joined_.exchange(true)) return absl::OkStatus();
    absl::Status status = internal::CatchOutOfMemory([&]() -> absl::Status {
      TINE_ASSIGN_OR_RETURN(const uint32_t slot,
                            shared().peers.Join(file(), getpid()));
      SetUpPresence(slot);
      return absl::OkStatus();
    });
    // Or a later Wait would go ahead, and this peer's death go unnoticed.
    if (!status.ok()) joined_ = false;
    return status;
  }

  Presence* presence() const { return presence_.load(); }

  // Returns false, and does nothing, if a waiter has checked in this period.
  bool BreakIfPeerIsLost() const {
    const int64_t now = Clock::now().time_since_epoch() / kCheckPeriod;
    if (shared().last_check.exchange(now) == now) return false;
    const std::optional<pid_t> lost = shared().peers.FindLost(
        file(), [&](uint32_t slot) { return shared().waiting[slot].held(); });
    if (lost) {
      pid_t none = 0;
      shared().lost.compare_exchange_strong(none, *lost);
      shared().word.fetch_or(kBroken);
      internal::WakeAll(shared().word);
    }
    return true;
  }

 private:
  // A peer can do without one. It then costs more to check.
  void SetUpPresence(uint32_t slot) {
    const absl::Status reserved = internal::CatchOutOfMemory([&] {
      return internal::ReservePages(
          file().get(), offsetof(Shared, waiting) + slot * sizeof(Presence),
          sizeof(Presence));
    });
    Presence& presence = shared().waiting[slot];
    if (reserved.ok() && presence.SetUp()) presence_ = &presence;
  }

  std::shared_ptr<SharedBlock> block_;
  std::atomic<bool> joined_ = false;
  std::atomic<Presence*> presence_ = nullptr;
};

absl::Status Barrier::Wait(absl::Duration timeout) const try {
  TINE_RETURN_IF_ERROR(Peer::Check(peer_));
  TINE_RETURN_IF_ERROR(peer_->Join());
  const Deadline deadline = internal::DeadlineAfter(timeout);
  Shared& shared = peer_->shared();

  uint32_t word = shared.word.load();
  bool last;
  do {
    if ((word & kBroken) != 0) return BrokenError(shared.lost.load());
    last = (word & kArrivals) + 1 >= shared.count;
  } while (!shared.word.compare_exchange_weak(
      word, last ? (word & ~kArrivals) + kOneRound : word + 1));
  if (last) {
    internal::WakeAll(shared.word);
    return absl::OkStatus();
  }

  const uint32_t round = RoundOf(word);
  const uint32_t place = std::min((word & kArrivals) + 1, kMostPeriodsAsleep);
  const Presence::Hold present(peer_->presence());
  while (true) {
    // Whoever made this period's check stays to make the next.
    const uint32_t periods = peer_->BreakIfPeerIsLost() ? 1 : place;
    word = shared.word.load();
    // First, since peers may leave as soon as the round is over.
    if (RoundOf(word) != round) return absl::OkStatus();
    if ((word & kBroken) != 0) return BrokenError(shared.lost.load());
    const Deadline now = Clock::now();
    if (now < deadline) {
      internal::SleepWhile(shared.word, word,
                           std::min(deadline, now + periods * kCheckPeriod));
    } else if (shared.word.compare_exchange_strong(word, word - 1)) {
      return internal::TimeoutError(
          absl::StrCat("Only ", word & kArrivals, " of ", shared.count,
                       " were at the barrier"),
          timeout);
    }
  }
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<Barrier::State> Barrier::TineGetState() const {
  if (peer_ == nullptr) return State();
  TINE_RETURN_IF_ERROR(Peer::Check(peer_));
  TINE_ASSIGN_OR_RETURN(internal::DescriptorPtr in_flight_lock,
                        PeerTable::Reopen(peer_->file()));
  TINE_ASSIGN_OR_RETURN(
      const uint32_t slot,
      peer_->shared().peers.Join(*in_flight_lock, PeerTable::kUnknown));
  return State(std::move(in_flight_lock), slot);
}

// The sender may keep its lock open, to send it again, so the
// receiver takes a slot of its own.
absl::StatusOr<Barrier> Barrier::TineFromState(State state) {
  if (state.first == nullptr) return Barrier();
  TINE_ASSIGN_OR_RETURN(
      std::shared_ptr<SharedBlock> block,
      SharedBlock::Open(std::move(state.first), sizeof(Shared)));
  TINE_ASSIGN_OR_RETURN(Barrier barrier, Peer::Wrap(std::move(block)));
  TINE_RETURN_IF_ERROR(barrier.peer_->Join());
  barrier.peer_->shared().peers.Leave(state.second);
  return barrier;
}

absl::StatusOr<Barrier> MakeBarrier(int count) try {
  if (count < 1 || count > kMaxBarrierCount) {
    return absl::InvalidArgumentError(absl::StrCat(
        "A barrier's count is from 1 to ", kMaxBarrierCount, ", not ", count));
  }
  TINE_ASSIGN_OR_RETURN(
      std::shared_ptr<SharedBlock> block,
      SharedBlock::Create(sizeof(Shared), sizeof(Shared::waiting)));
  block->as<Shared>().count = count;
  return Barrier::Peer::Wrap(std::move(block));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
