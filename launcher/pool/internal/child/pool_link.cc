#include "tine/launcher/pool/internal/child/pool_link.h"

#include <poll.h>

#include <utility>

#include "tine/core/os/internal/witness.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/internal/call/call_message.h"

namespace tine::internal {

std::optional<Frame> PoolLink::Receive() {
  if (parent_.has_frames()) return parent_.Receive();
  if (next_ == frames_.size()) Announce();
  bool socket_is_ready = false;
  while (next_ == frames_.size()) {
    // Before the ring is read, since all that it holds then comes first.
    socket_is_ready = socket_is_ready || mailbox_.SocketHasPacket();
    if (Ring::Record packet; mailbox_.TakePacket(packet)) {
      frames_.clear();
      next_ = 0;
      // Frames may have been lost, so no later one can be trusted.
      if (!ParsePacket(packet.body(), std::vector<DescriptorPtr>(), frames_)
               .ok()) {
        ExitOutOfMemory(parent_.fd());
      }
    } else if (mailbox_.damaged()) {
      return std::nullopt;
    } else if (socket_is_ready) {
      CheckWitness();
      Frame frame = parent_.Receive();
      mailbox_.CountPacketFromSocket();
      return frame;
    } else if (!for_packet_.Until([this] { return mailbox_.HasPacket(); })) {
      socket_is_ready = Sleep();
    }
  }
  return std::move(frames_[next_++]);
}

bool PoolLink::Sleep() {
  mailbox_.SetAsleep(true);
  const bool sleeps = !mailbox_.HasPacket();
  if (sleeps) {
    CheckWitness();
    if (parent_.fd() >= 0) WaitFor(parent_.fd(), POLLIN, kNever);
  }
  mailbox_.SetAsleep(false);
  return sleeps;
}

// A caller that spins, or that is in a map, collects the results by itself, and
// then no system call is needed. A map's caller may be busy, so it is counted
// on only while there is more work.
void PoolLink::Announce() {
  if (!has_unannounced_results_) return;
  if (mailbox_.IsWatched()) {
    // A look at the results as they are collected would slow that.
    for_watcher_.Until(
        [this] { return mailbox_.HasPacket() || !mailbox_.IsWatched(); });
  } else if (!mailbox_.HasPacket()) {
    for_collection_.Until(
        [this] { return mailbox_.AllCollected() || mailbox_.HasPacket(); });
  }
  if (mailbox_.HasPacket() && mailbox_.IsWatched()) return;
  has_unannounced_results_ = false;
  if (!mailbox_.AllCollected()) parent_.SendSign(FrameType::kResultsPosted, 0);
}

bool PoolLink::Post(uint64_t sequence, const absl::StatusOr<Message>& outcome) {
  const auto post = [&](const Message& message) {
    return message.attachments.empty() &&
           Post({sequence, !outcome.ok(), message.body});
  };
  return outcome.ok() ? post(*outcome) : post(ErrorToMessage(outcome.status()));
}

}  // namespace tine::internal
