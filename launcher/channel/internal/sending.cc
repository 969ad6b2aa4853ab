#include "tine/launcher/channel/internal/sending.h"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/channel/internal/turn_lock.h"
#include "tine/serialization/internal/flat_coder.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {
namespace {

// A count that gains one to five in a nanosecond. Clock::now() would take a
// fifth of a send, as it waits for the instructions before it.
uint64_t Ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return Clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
#endif
}

// How long a sender trusts a poll() that found a receiver. It is less than it
// takes to learn of that receiver's death in any other way.
constexpr uint64_t kTicksToTrustPoll = 16'000;

// A killed receiver rings no bell, so a sender that waits looks this often.
constexpr std::chrono::milliseconds kShortestPause(10);
constexpr std::chrono::milliseconds kLongestPause(100);

absl::Status NoReceiverError() {
  return absl::FailedPreconditionError("The channel has no receiver left");
}

}  // namespace

absl::Status Sending::Send(ValueWriter write, Patience patience) {
  bool slept = false;
  const absl::Cleanup pass_on = [&] {
    if (slept && HasRoom()) shared().for_room.Ring();
  };
  // Before encoding, so that a sender that waits or gives up copies nothing.
  if (!WaitForRoom(patience, slept)) return patience.GaveUp("full");
  FlatBuffer buffer;
  // Empty if the message is not one for the ring.
  std::string_view body = EncodeFlat(write, buffer);
  absl::StatusOr<Message> message = Message();
  if (body.empty()) {
    message = EncodeWithCapnp(Destination::kOneReader, write);
    if (!message.ok()) return AsMessageError(message.status());
    if (message->attachments.empty() &&
        message->body.size() <= Ring::kLargestBody) {
      body = message->body;
    }
  }

  std::optional<Packet> packet;
  Deadline congestion_limit = kNever;
  do {
    if (HasNoReceiver()) return NoReceiverError();
    if (!body.empty()) {
      const Ring::Written written = WriteToRing(body, patience);
      if (written == Ring::Written::kYes) return absl::OkStatus();
      if (written == Ring::Written::kFull) continue;
    }
    if (!packet) {
      if (message->body.empty()) message->body = body;
      TINE_ASSIGN_OR_RETURN(packet, MakePacket(FrameType::kItem, *message));
    }
    TINE_ASSIGN_OR_RETURN(const std::optional<Sent> sent,
                          SendIfRoom(*packet, patience.deadline()));
    if (!sent) return patience.GaveUp("held up by a sender in mid-send");
    if (sent == Sent::kYes) return absl::OkStatus();
    if (sent == Sent::kPeerGone) return NoReceiverError();
    if (sent == Sent::kCongested) {
      congestion_limit =
          std::min(congestion_limit, DeadlineAfter(kCongestionLimit));
      if (Clock::now() >= congestion_limit) return CongestionError();
    }
    // No bell tells when congestion ends, or ballast stops filling the socket.
    if (sent == Sent::kCongested || (shared().ballast > 0 && HasRoom())) {
      WaitFor(socket(), 0,
              std::min(patience.deadline(), DeadlineAfter(kCongestionPause)));
    }
  } while (!patience.spent() && WaitForRoom(patience, slept));
  return patience.GaveUp(congestion_limit == kNever
                             ? "full"
                             : "held up by the limit on descriptors in flight "
                               "(raise it with `ulimit -n`)");
}

bool Sending::HasRoom() const {
  const SharedState& state = shared();
  const Quota& quota = parts().quota;
  if (!state.ring.closed()) return state.ring.HasFewerThan(quota.capacity);
  if (state.ballast_keeps_step == 1) {
    return CountPackets(socket(), quota) < quota.capacity;
  }
  const size_t in_ring = state.ring.size();
  const int ballast = state.ballast;
  const int packets = CountPackets(socket(), quota);
  return in_ring + (packets - std::clamp(ballast, 0, packets)) <
         static_cast<size_t>(quota.capacity);
}

bool Sending::HasNoReceiver() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const uint64_t now = Ticks();
  const uint32_t closings = shared().closings;
  if (closings == closings_then_.load(std::memory_order_acquire) &&
      now - had_receiver_at_.load(kRelaxed) < kTicksToTrustPoll) {
    return false;
  }
  // Nothing is ever sent to a sending end, so it is readable only then.
  if (WaitFor(socket(), POLLIN, Deadline())) {
    shared().for_room.RingForAll();
    return true;
  }
  had_receiver_at_.store(now, kRelaxed);
  closings_then_.store(closings, std::memory_order_release);
  return false;
}

bool Sending::WaitForRoom(Patience& patience, bool& slept) {
  Bell& bell = shared().for_room;
  for (auto pause = kShortestPause; !HasRoom();) {
    const uint32_t closings = shared().closings;
    if (HasNoReceiver()) break;
    if (patience.spent()) return false;
    const auto ready = [&] {
      return HasRoom() || shared().closings != closings;
    };
    if (!bell.has_sleepers() && spinner_.Until(ready)) continue;
    slept = true;
    if (!bell.SleepUnless(ready, pause, patience.deadline())) {
      pause = std::min(2 * pause, kLongestPause);
    }
  }
  return true;
}

Ring::Written Sending::WriteToRing(std::string_view body, Patience& patience) {
  SharedState& state = shared();
  if (state.ring.closed()) {
    if (!MayReopenRing()) return Ring::Written::kClosed;
    // With no sender between its check for room and its packet.
    const TurnLock lock(socket(), patience.deadline());
    if (lock.held()) state.ring.ReopenIf([this] { return MayReopenRing(); });
  }
  while (TakeWritersMark()) {
    const Ring::Written written =
        state.ring.Write(0, body, parts().quota.capacity);
    state.writer.Release();
    if (written == Ring::Written::kYes) state.for_message.Ring();
    if (written != Ring::Written::kNoSpace || patience.spent()) return written;
    // A receiver that keeps up makes space sooner than the socket would send.
    const size_t waiting = std::max<size_t>(state.ring.size(), 1);
    if (!spinner_.Until([&] { return state.ring.size() < waiting; })) break;
  }
  return Ring::Written::kClosed;
}

// A holder needs the mark for nanoseconds, unless it loses its core.
bool Sending::TakeWritersMark() {
  constexpr int kYields = 8;
  ProcessMark& mark = shared().writer;
  for (int yields = 0; yields < kYields; ++yields) {
    if (mark.TryTake(process_name_)) return true;
    sched_yield();
  }
  return mark.FreeIfDead(process_name_) && mark.TryTake(process_name_);
}

bool Sending::MayReopenRing() const {
  SharedState& state = shared();
  const auto is_free = [this](ProcessMark& mark) {
    return mark.FreeIfDead(process_name_);
  };
  return state.polled == 0 && state.more_socket_readers == 0 &&
         state.socket_sleeps == state.socket_sleeps_ended &&
         CountPackets(socket(), parts().quota) == 0 && is_free(state.writer) &&
         std::ranges::all_of(state.socket_readers, is_free);
}

absl::StatusOr<Packet> Sending::MakePacket(FrameType type,
                                           const Message& message) const {
  const size_t size = parts().quota.packet_bytes;
  absl::StatusOr<Packet> packet =
      Packet::Make(type, 0, message, size, parts().socket);
  if (!packet.ok()) return AsMessageError(packet.status());
  packet->bytes.resize(size);
  return packet;
}

absl::StatusOr<std::optional<Sent>> Sending::SendIfRoom(const Packet& packet,
                                                        Deadline deadline) {
  std::optional<TurnLock> lock(std::in_place, socket(), deadline);
  if (!lock->held()) return std::nullopt;
  shared().ring.Close();
  // A receiver may have been killed before it counted the ballast that it took.
  if (shared().ballast > 0 && CountPackets(socket(), parts().quota) == 0) {
    shared().ballast = 0;
  }
  if (!HasRoom()) return HasNoReceiver() ? Sent::kPeerGone : Sent::kFull;
  TINE_ASSIGN_OR_RETURN(const Sent sent, PutInSocket(packet));
  // First, since the receiver that wakes may take this thread's core.
  lock.reset();
  if (sent == Sent::kYes) shared().for_message.Ring();
  return sent;
}

absl::StatusOr<Sent> Sending::PutInSocket(const Packet& packet) {
  SharedState& state = shared();
  const uint32_t sleeps = state.socket_sleeps;
  TINE_ASSIGN_OR_RETURN(const Sent sent, TrySend(socket(), packet));
  if (sent != Sent::kYes) return sent;
  // Again, in case this sender was stopped and passed over.
  state.ring.Close();
  state.socket_sleeps_ended = sleeps;
  ++state.packets;
  return sent;
}

absl::StatusOr<int> Sending::PollableFd() {
  SharedState& state = shared();
  state.polled = 1;
  state.ring.Close();
  const auto lacks_ballast = [&] {
    return state.ballast_keeps_step != 1 &&
           std::cmp_less(state.ballast.load(), state.ring.size()) &&
           state.ring.size() > 0;
  };
  if (!lacks_ballast()) return socket();
  TINE_ASSIGN_OR_RETURN(const Packet packet,
                        MakePacket(FrameType::kBallast, {}));
  const TurnLock lock(socket(), kNever);
  const Quota& quota = parts().quota;
  const bool keeps_step = CountPackets(socket(), quota) == 0;
  // Behind messages it only takes up space once the socket is not writable.
  for (int sent = 0; sent < quota.capacity && lacks_ballast() &&
                     (keeps_step || WaitFor(socket(), POLLOUT, Deadline())) &&
                     PutInSocket(packet).value_or(Sent::kFull) == Sent::kYes;
       ++sent) {
    ++state.ballast;
  }
  if (keeps_step && !lacks_ballast()) state.ballast_keeps_step = 1;
  state.for_message.Ring();
  return socket();
}

}  // namespace tine::internal
