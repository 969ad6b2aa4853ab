// The parent's end of the socket to one child.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_CONNECTION_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_CONNECTION_H_

#include <deque>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/internal/transport/packet.h"

namespace tine::internal {

// No call blocks: packets that the socket cannot take yet are queued here.
// Every method needs the reactor's lock.
class Connection {
 public:
  struct Listener {
    absl::AnyInvocable<void(Frame&)> on_frame;
    // Called with OK if the child closed its end, and otherwise with the error
    // that closed the connection.
    absl::AnyInvocable<void(absl::Status)> on_end;
  };

  explicit Connection(Listener listener) : listener_(std::move(listener)) {}

  // Makes the socket pair, and returns the child's end. Nothing is read until
  // Listen.
  absl::StatusOr<DescriptorPtr> Open();
  absl::Status Listen();
  bool is_open() const { return socket_ != nullptr; }
  // Null unless it is open.
  const DescriptorPtr& socket() const { return socket_; }
  // Whether the child's end is still open. It asks the kernel, so it knows of a
  // close before the listener does.
  bool PeerIsThere() const;

  // Drops the packet if the connection is closed. Never calls the listener
  // before it returns. Fails only if there is no memory to queue the packet.
  absl::Status Send(Packet packet);
  // Whether packets wait here, and whether that is because this user has too
  // many descriptors in flight.
  bool has_backlog() const { return !outbox_.empty(); }
  bool congested() const { return give_up_ != kNever; }
  // Gives the listener every frame that has arrived.
  void Drain();
  void Close();

 private:
  void Flush();
  bool ReadPacket();
  void End(absl::Status status);

  Listener listener_;
  DescriptorPtr socket_;
  Reactor::Watch watch_;
  std::deque<Packet> outbox_;
  // Empty, but with room for a frame, so that a lack of memory costs a packet
  // of one frame only its message, and not the connection.
  std::vector<Frame> spare_frames_;
  // Why a packet could not be sent, until `retry_` ends the connection.
  absl::Status send_error_;
  // While too many descriptors are in flight (Sent::kCongested): the next try,
  // and the time at which to stop trying.
  Reactor::Timer retry_;
  Deadline give_up_ = kNever;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_CONNECTION_H_
