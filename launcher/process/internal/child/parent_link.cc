#include "tine/launcher/process/internal/child/parent_link.h"

#include <poll.h>
#include <stdio_ext.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <iostream>
#include <streambuf>
#include <string_view>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/witness.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/internal/call/call_message.h"

namespace tine {
namespace {

// For signal handlers, which cannot call ParentLink::Get. A forked child finds
// the descriptor closed.
constinit std::atomic<const internal::Descriptor*> crash_socket{nullptr};
// The process that opened that socket.
constinit std::atomic<pid_t> linked_process{0};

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
  constexpr size_t kRoomForAFrame = 64;
  spare_.emplace_back().bytes.reserve(kRoomForAFrame);
  socket_ = std::move(socket);
  SetWitness(*socket_);
  crash_socket.store(socket_.get());
  linked_process.store(getpid());
}

Frame ParentLink::Receive() {
  while (!has_frames()) {
    frames_.clear();
    next_ = 0;
    if (fd() < 0) ExitChild(1);
    WaitFor(fd(), POLLIN, kNever);
    const absl::StatusOr<Received> received = TryReceive(fd(), frames_);
    // Frames may have been lost, so no later one can be trusted.
    if (absl::IsResourceExhausted(received.status())) ExitOutOfMemory(fd());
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
  CheckWitness();
  // If the child's function called fork, that copy returns here too, and has no
  // parent to tell.
  if (fd() < 0) ExitChild(0);
  TINE_ASSIGN_OR_RETURN(const Sent sent, SendBy(fd(), packet, kNever));
  if (sent == Sent::kPeerGone) ExitChild(1);
  return absl::OkStatus();
}

void ParentLink::SendSign(FrameType type, uint64_t id) {
  spare_.back().bytes.clear();
  const absl::Status sent = CatchOutOfMemory([&] {
    TINE_RETURN_IF_ERROR(AddFrame(spare_, type, id, Message()));
    return Send(spare_.back());
  });
  if (!sent.ok()) ExitChild(1);
}

void ParentLink::SendOutcome(FrameType ok_type, FrameType error_type,
                             uint64_t id,
                             const absl::StatusOr<Message>& outcome) {
  absl::Status error = CatchOutOfMemory([&] {
    return outcome.ok() ? Send(ok_type, id, *outcome) : outcome.status();
  });
  // A long error may need a buffer; the error about that will not. An error
  // with no body stands for OutOfMemoryError().
  for (int tries = 0; !error.ok(); ++tries) {
    if (tries == 2) return SendSign(error_type, id);
    error = CatchOutOfMemory(
        [&] { return Send(error_type, id, ErrorToMessage(error)); });
  }
}

// Not fflush(nullptr), which waits for any thread that is reading a FILE.
void FlushStandardStreams() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(stdout);
  std::fflush(stderr);
}

bool StandardStreamsHaveOutput() {
  // Reaches the protected members of any stream buffer.
  struct PutArea : std::streambuf {
    static bool IsUsed(const std::streambuf* buffer) {
      return buffer != nullptr &&
             (buffer->*&PutArea::pptr)() != (buffer->*&PutArea::pbase)();
    }
  };
  return __fpending(stdout) != 0 || __fpending(stderr) != 0 ||
         PutArea::IsUsed(std::cout.rdbuf()) ||
         PutArea::IsUsed(std::clog.rdbuf());
}

void ExitChild(int code) {
  if (const Descriptor* socket = crash_socket.load();
      socket != nullptr && socket->get() < 0 && linked_process == getpid()) {
    std::fputs(
        "tine: a child closed a descriptor that it did not open, and so cannot "
        "reach its parent\n",
        stderr);
    code = 1;
  }
  FlushStandardStreams();
  _exit(code);
}

void ExitOutOfMemory(int socket) {
  char frame[64];
  send(socket, frame, FormatTextFrame(FrameType::kError, "", frame),
       MSG_NOSIGNAL);
  _exit(1);
}

}  // namespace internal
}  // namespace tine
