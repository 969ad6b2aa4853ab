#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_CONNECTION_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_CONNECTION_H_

#include <deque>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/internal/transport/packet.h"

namespace tine::internal {

// The parent's end of the socket to a child. It never blocks: what the socket
// cannot take yet waits here. Use it under the reactor's lock.
class Connection {
 public:
  struct Listener {
    absl::AnyInvocable<void(Frame&)> on_frame;
    // With OK if the child closed its end, else with what went wrong.
    absl::AnyInvocable<void(absl::Status)> on_end;
  };

  explicit Connection(Listener listener) : listener_(std::move(listener)) {}

  // Returns the end for the child. Nothing is read until Listen.
  absl::StatusOr<DescriptorPtr> Open();
  absl::Status Listen();
  bool is_open() const { return socket_ != nullptr; }
  // Asks the kernel, so it knows before the reactor does.
  bool PeerIsThere() const;

  // Does nothing once closed. Never calls the listener before it returns.
  void Send(Packet packet);
  // Delivers all that has arrived.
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
  Reactor::Timer retry_;
  Deadline give_up_ = kNever;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_CONNECTION_H_
