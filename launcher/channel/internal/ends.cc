#include "tine/launcher/channel/internal/ends.h"

#include <poll.h>

#include <algorithm>
#include <new>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/channel/internal/senders_lock.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/failure.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {
namespace {

absl::StatusOr<int> NumberOf(const DescriptorPtr& socket) try {
  if (socket == nullptr) {
    return absl::FailedPreconditionError(
        "This end of the channel was closed or moved from");
  }
  if (socket->get() >= 0) return socket->get();
  return absl::FailedPreconditionError(
      "A channel's end inherited by fork is inert. Pass it to the child as an "
      "argument");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

Deadline DeadlineOf(OptionalTimeout timeout) {
  return DeadlineAfter(timeout.value_or(absl::ZeroDuration()));
}

absl::Status GaveUp(OptionalTimeout timeout, std::string_view state) {
  if (!timeout) {
    return absl::UnavailableError(absl::StrCat("The channel is ", state));
  }
  return FailureStatus({.kind = Failure::Kind::kTimedOut},
                       absl::StrCat("The channel is still ", state, " after ",
                                    absl::FormatDuration(*timeout)));
}

// A hook's error must not pass for the channel's own state: a reader would take
// a lost message for the end of the stream, or for none at all.
absl::Status AsMessageError(const absl::Status& status) {
  if (!absl::IsOutOfRange(status) && !absl::IsUnavailable(status) &&
      !absl::IsDeadlineExceeded(status)) {
    return status;
  }
  return absl::DataLossError(
      absl::StrCat("A channel's message was refused: ", status.ToString()));
}

// Nothing is ever sent to a sending end, so it is readable only then.
bool HasNoReceiver(int socket) { return WaitFor(socket, POLLIN, Clock::now()); }

// Also ends when the last receiver goes. Linux empties the queue then, but
// gVisor does not.
bool WaitForRoom(int socket, const Quota& quota, Deadline deadline) {
  // If the kernel refused the ideal buffer, poll() reports room late.
  constexpr absl::Duration kShortestPause = absl::Milliseconds(1);
  constexpr absl::Duration kLongestPause = absl::Milliseconds(100);
  absl::Duration pause = kShortestPause;
  int false_alarms = 0;
  while (!HasRoom(socket, quota)) {
    if (Clock::now() >= deadline) return HasNoReceiver(socket);
    // A sandbox's kernel may call a full channel writable. Do not spin on that.
    const int16_t events = false_alarms < 8 ? POLLOUT : 0;
    if (WaitFor(socket, events, std::min(deadline, DeadlineAfter(pause)))) {
      ++false_alarms;
    } else if (HasNoReceiver(socket)) {
      break;
    } else {
      false_alarms = 0;
      pause = std::min(2 * pause, kLongestPause);
    }
  }
  return true;
}

// Gives nothing if another sender stays in mid-send until `deadline`.
absl::StatusOr<std::optional<Sent>> SendIfRoom(int socket, const Quota& quota,
                                               const Packet& packet,
                                               Deadline deadline) {
  const SendersLock lock(socket, deadline);
  if (!lock.held()) return std::nullopt;
  if (!HasRoom(socket, quota)) {
    return HasNoReceiver(socket) ? Sent::kPeerGone : Sent::kFull;
  }
  TINE_ASSIGN_OR_RETURN(const Sent sent, TrySend(socket, packet));
  return sent;
}

absl::StatusOr<Packet> MakePacket(ValueWriter write, const Quota& quota,
                                  const DescriptorPtr& socket) {
  TINE_ASSIGN_OR_RETURN(const Message message,
                        EncodeMessage(Destination::kOneReader, write));
  TINE_ASSIGN_OR_RETURN(
      Packet packet,
      Packet::Make(FrameType::kItem, 0, message, quota.packet_bytes, socket));
  packet.bytes.resize(quota.packet_bytes);
  return packet;
}

}  // namespace

absl::Status SendingEnd::Send(ValueWriter write, OptionalTimeout timeout) const
    try {
  TINE_ASSIGN_OR_RETURN(const int fd, NumberOf(socket));
  const Deadline deadline = DeadlineOf(timeout);
  // Before encoding, so that a sender that waits or gives up copies nothing.
  if (!WaitForRoom(fd, quota, deadline)) return GaveUp(timeout, "full");
  const absl::StatusOr<Packet> packet = MakePacket(write, quota, socket);
  if (!packet.ok()) return AsMessageError(packet.status());

  Deadline congestion_limit = kNever;
  do {
    TINE_ASSIGN_OR_RETURN(const std::optional<Sent> sent,
                          SendIfRoom(fd, quota, *packet, deadline));
    if (!sent) return GaveUp(timeout, "held up by a sender in mid-send");
    if (sent == Sent::kYes) return absl::OkStatus();
    if (sent == Sent::kPeerGone) {
      return absl::FailedPreconditionError("The channel has no receiver left");
    }
    if (sent == Sent::kCongested) {
      congestion_limit =
          std::min(congestion_limit, DeadlineAfter(kCongestionLimit));
      if (Clock::now() >= congestion_limit) return CongestionError();
      WaitFor(fd, 0, std::min(deadline, DeadlineAfter(kCongestionPause)));
    }
  } while (Clock::now() < deadline && WaitForRoom(fd, quota, deadline));
  return GaveUp(timeout, congestion_limit == kNever
                             ? "full"
                             : "held up by the limit on descriptors in flight "
                               "(raise it with `ulimit -n`)");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<int> SendingEnd::PollableFd() const { return NumberOf(socket); }

absl::Status ReceivingEnd::Receive(ValueReader read,
                                   OptionalTimeout timeout) const try {
  TINE_ASSIGN_OR_RETURN(const int fd, NumberOf(socket));
  const Deadline deadline = DeadlineOf(timeout);
  std::vector<Frame> frames;
  while (true) {
    TINE_ASSIGN_OR_RETURN(const Received received, TryReceive(fd, frames));
    if (received == Received::kYes) break;
    if (received == Received::kEnd) {
      return absl::OutOfRangeError("The channel has ended: no sender is left");
    }
    if (Clock::now() >= deadline) return GaveUp(timeout, "empty");
    WaitFor(fd, POLLIN, deadline);
  }
  UnpackHandles(absl::MakeSpan(frames), socket, SocketKind::kChannel);
  if (frames.size() != 1 || frames[0].type != FrameType::kItem) {
    return absl::DataLossError("A peer sent a malformed packet");
  }
  const absl::StatusOr<Message>& message = frames[0].message;
  return AsMessageError(message.ok() ? DecodeMessage(*message, read)
                                     : message.status());
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<int> ReceivingEnd::PollableFd() const {
  return NumberOf(socket);
}

absl::StatusOr<ChannelEnds> MakeChannelEnds(int capacity) try {
  TINE_ASSIGN_OR_RETURN(DescriptorPair pair, Descriptor::MakeSocketPair());
  TINE_ASSIGN_OR_RETURN(const Quota quota,
                        SetQuota(pair[0]->get(), pair[1]->get(), capacity));
  NoteChannel(pair[0], pair[1]);
  return ChannelEnds{{std::move(pair[0]), quota}, {std::move(pair[1])}};
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
