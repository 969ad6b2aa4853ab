// A child's end of the socket to its parent, and the child's exit. Only the
// child's main thread uses the socket.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_PARENT_LINK_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_PARENT_LINK_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/transport/packet.h"

namespace tine::internal {

class ParentLink {
 public:
  static ParentLink& Get() { return PerProcess<ParentLink>(); }

  void Open(DescriptorPtr socket);
  const DescriptorPtr& socket() const { return socket_; }
  int fd() const { return socket_ ? socket_->get() : -1; }

  // Whether frames of an earlier packet are left, so that Receive will not
  // block.
  bool has_frames() const { return next_ < frames_.size(); }
  // Blocks until a frame arrives. Ends the process if the parent has gone.
  Frame Receive();

  // Blocks while the socket is full. Ends the process if the parent has gone.
  absl::Status Send(FrameType type, uint64_t id, const Message& message = {});
  absl::Status Send(const Packet& packet);
  // Sends a frame with no body. It allocates nothing.
  void SendSign(FrameType type, uint64_t id);
  // Sends a result in a frame of `ok_type`. Sends an error, or the reason why
  // the result could not be sent, in a frame of `error_type`. It does not
  // throw.
  void SendOutcome(FrameType ok_type, FrameType error_type, uint64_t id,
                   const absl::StatusOr<Message>& outcome);

 private:
  DescriptorPtr socket_;
  std::vector<Frame> frames_;
  size_t next_ = 0;
  // One packet with room for a frame, for SendSign.
  std::vector<Packet> spare_;
};

void FlushStandardStreams();
// Whether their usual buffers hold anything. It is far quicker than a flush.
bool StandardStreamsHaveOutput();

// Flushes the standard streams and exits. Runs no atexit handlers or static
// destructors: under fork, those are the parent's to run.
[[noreturn]] void ExitChild(int code);

// For a child that has no memory to begin with: sends OutOfMemoryError() as its
// result on `socket`, and exits.
[[noreturn]] void ExitOutOfMemory(int socket);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_PARENT_LINK_H_
