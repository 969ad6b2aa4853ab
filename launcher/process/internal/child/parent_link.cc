#include "tine/launcher/process/internal/child/parent_link.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <iostream>
#include <string_view>
#include <utility>

#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/internal/call/call_message.h"

namespace tine {
namespace {

// For signal handlers, which cannot call ParentLink::Get. A forked child finds
// the descriptor closed.
constinit std::atomic<const internal::Descriptor*> crash_socket{nullptr};

}  // namespace

void AddToCrashReport(const char* text) {
  const internal::Descriptor* socket = crash_socket.load();
  if (socket == nullptr || text == nullptr) return;
  const int saved = errno;
  char frame[1024];
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view part = rest.substr(0, 960);  // Room for the header.
    const size_t size =
        internal::FormatTextFrame(internal::FrameType::kCrashText, part, frame);
    if (send(socket->get(), frame, size, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
      break;
    }
    rest.remove_prefix(part.size());
  }
  errno = saved;
}

namespace internal {

void ParentLink::Open(DescriptorPtr socket) {
  socket_ = std::move(socket);
  crash_socket.store(socket_.get());
}

Frame ParentLink::Receive() {
  while (!has_frames()) {
    frames_.clear();
    next_ = 0;
    if (fd() < 0) ExitChild(1);
    WaitFor(fd(), POLLIN, kNever);
    const absl::StatusOr<Received> received = TryReceive(fd(), frames_);
    if (!received.ok() || *received == Received::kEnd) ExitChild(1);
    UnpackHandles(absl::MakeSpan(frames_), socket_, SocketKind::kLink);
  }
  return std::move(frames_[next_++]);
}

absl::Status ParentLink::Send(FrameType type, uint64_t id,
                              const Message& message) {
  TINE_ASSIGN_OR_RETURN(
      const Packet packet,
      Packet::Make(type, id, message, kMaxPacketBytes, socket_));
  return Send(packet);
}

absl::Status ParentLink::Send(const Packet& packet) {
  // If the child's function called fork, that copy returns here too, and has no
  // parent to tell.
  if (fd() < 0) ExitChild(0);
  TINE_ASSIGN_OR_RETURN(const Sent sent, SendBy(fd(), packet, kNever));
  if (sent == Sent::kPeerGone) ExitChild(1);
  return absl::OkStatus();
}

void ParentLink::SendOutcome(FrameType ok_type, FrameType error_type,
                             uint64_t id,
                             const absl::StatusOr<Message>& outcome) {
  absl::Status error =
      outcome.ok() ? Send(ok_type, id, *outcome) : outcome.status();
  // A long error may need a buffer; the error about that will not.
  for (int tries = 0; !error.ok(); ++tries) {
    if (tries == 2) ExitChild(1);
    error = Send(error_type, id, ErrorToMessage(error));
  }
}

// Not fflush(nullptr), which waits for any thread that is reading a FILE.
void FlushStandardStreams() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(stdout);
  std::fflush(stderr);
}

void ExitChild(int code) {
  FlushStandardStreams();
  _exit(code);
}

}  // namespace internal
}  // namespace tine
