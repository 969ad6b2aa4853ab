#include "tine/launcher/internal/transport/socket_io.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// The kernel passes at most 253 in a packet. A packet with that many therefore
// means more: its last is a socket, the carrier, in whose queue the rest wait.
constexpr size_t kKernelLimit = 253;

using Descriptors = std::vector<DescriptorPtr>;

struct Envelope {
  explicit Envelope(absl::Span<char> bytes)
      : payload{bytes.data(), bytes.size()} {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
  }

  iovec payload;
  msghdr header = {};
  alignas(cmsghdr) char control[CMSG_SPACE(kKernelLimit * sizeof(int))];
};

absl::StatusOr<Sent> SendOne(int socket, std::string_view bytes,
                             absl::Span<const DescriptorPtr> descriptors) {
  Envelope envelope({const_cast<char*>(bytes.data()), bytes.size()});
  if (!descriptors.empty()) {
    const size_t size = descriptors.size() * sizeof(int);
    std::memset(envelope.control, 0, CMSG_SPACE(size));
    envelope.header.msg_control = envelope.control;
    envelope.header.msg_controllen = CMSG_SPACE(size);
    auto* rights = reinterpret_cast<cmsghdr*>(envelope.control);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(size);
    for (size_t i = 0; i < descriptors.size(); ++i) {
      const int fd = descriptors[i]->get();
      std::memcpy(CMSG_DATA(rights) + i * sizeof fd, &fd, sizeof fd);
    }
  }
  if (RetryOnInterrupt([&] {
        return sendmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL);
      }) >= 0) {
    return Sent::kYes;
  }
  if (errno == EAGAIN) return Sent::kFull;
  if (errno == ETOOMANYREFS) return Sent::kCongested;
  if (errno == EPIPE || errno == ECONNRESET) return Sent::kPeerGone;
  return ErrnoError(errno, "send a message");
}

absl::StatusOr<Sent> SendWithCarrier(int socket, const Packet& packet) {
  if (packet.descriptors.size() > kMaxDescriptorsPerMessage) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "A message with ", packet.descriptors.size(),
        " descriptors is past the limit of ", kMaxDescriptorsPerMessage,
        ". Share() or Freeze() it, so that its tensors have one"));
  }
  TINE_ASSIGN_OR_RETURN(const DescriptorPair carrier,
                        Descriptor::MakeSocketPair());
  const absl::Span<const DescriptorPtr> all = packet.descriptors;
  for (size_t at = kKernelLimit - 1; at < all.size(); at += kKernelLimit) {
    TINE_ASSIGN_OR_RETURN(
        const Sent sent,
        SendOne(carrier[0]->get(), "+", all.subspan(at, kKernelLimit)));
    if (sent == Sent::kCongested) return sent;
    if (sent != Sent::kYes) return ErrnoError(ENOBUFS, "send descriptors");
  }
  Descriptors first(all.begin(), all.begin() + kKernelLimit - 1);
  first.push_back(carrier[1]);
  return SendOne(socket, packet.bytes, first);
}

// Returns what recvmsg does. `loss` gets the cause if descriptors were lost.
ssize_t ReceiveOne(int socket, absl::Span<char> bytes, Descriptors& descriptors,
                   absl::Status& loss) {
  Envelope envelope(bytes);
  envelope.header.msg_control = envelope.control;
  envelope.header.msg_controllen = sizeof envelope.control;
  const ForkGuard guard;
  ssize_t size;
  // A peer that died with unread packets gives ECONNRESET once, ahead of
  // whatever it had sent. Under gVisor it comes after that, and for ever.
  int resets = 0;
  do {
    size = recvmsg(socket, &envelope.header,
                   MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC);
  } while (size < 0 &&
           (errno == EINTR || (errno == ECONNRESET && ++resets < 2)));
  if (resets == 2) return 0;
  if (size < 0) return size;
  for (cmsghdr* part = CMSG_FIRSTHDR(&envelope.header); part != nullptr;
       part = CMSG_NXTHDR(&envelope.header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) {
      continue;
    }
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      loss.Update(CatchOutOfMemory([&] {
        descriptors.push_back(Descriptor::Adopt(guard, OnFork::kClose, fd));
      }));
    }
  }
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
    loss.Update(CatchOutOfMemory(
        [] { return ErrnoError(EMFILE, "receive a message's descriptors"); }));
  }
  return size;
}

}  // namespace

absl::Status CongestionError() try {
  return ErrnoError(ETOOMANYREFS,
                    "send descriptors while so many wait unread in sockets");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<Sent> TrySend(int socket, const Packet& packet) try {
  absl::StatusOr<Sent> sent =
      packet.descriptors.size() < kKernelLimit
          ? SendOne(socket, packet.bytes, packet.descriptors)
          : SendWithCarrier(socket, packet);
  if (sent.ok() && *sent == Sent::kYes) {
    for (const auto& flag : packet.sent_flags) *flag = true;
  }
  return sent;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<Sent> SendBy(int socket, const Packet& packet,
                            Deadline deadline) {
  Deadline give_up = kNever;
  while (true) {
    TINE_ASSIGN_OR_RETURN(const Sent sent, TrySend(socket, packet));
    if (sent == Sent::kFull) {
      give_up = kNever;
      if (!WaitFor(socket, POLLOUT, deadline)) return sent;
    } else if (sent == Sent::kCongested) {
      give_up = std::min({give_up, deadline, DeadlineAfter(kCongestionLimit)});
      if (Clock::now() >= give_up) return CongestionError();
      WaitFor(socket, 0, DeadlineAfter(kCongestionPause));
    } else {
      return sent;
    }
  }
}

absl::StatusOr<Received> TryReceive(int socket,
                                    std::vector<Frame>& frames) try {
  // Before the packet is taken, so that a failure here loses nothing.
  if (frames.empty()) frames.reserve(1);
  char bytes[kMaxPacketBytes];
  Descriptors descriptors;
  absl::Status loss;
  ssize_t size = ReceiveOne(socket, bytes, descriptors, loss);
  // Linux looks at the queue and then at the peer, so it can report the end
  // just after a last packet came. A second report is true.
  if (size == 0) size = ReceiveOne(socket, bytes, descriptors, loss);
  if (size == 0) return Received::kEnd;
  if (size < 0) {
    if (errno == EAGAIN) return Received::kNothingYet;
    return ErrnoError(errno, "receive a message");
  }
  if (static_cast<size_t>(size) > sizeof bytes) {
    return absl::DataLossError("A peer sent an oversized packet");
  }
  if (loss.ok() && descriptors.size() == kKernelLimit) {
    const DescriptorPtr carrier = std::move(descriptors.back());
    descriptors.pop_back();
    char mark[1];
    while (loss.ok() && descriptors.size() <= kMaxDescriptorsPerMessage &&
           ReceiveOne(carrier->get(), mark, descriptors, loss) > 0) {
    }
  }
  absl::StatusOr<Descriptors> whole = std::move(descriptors);
  if (!loss.ok()) whole = loss;
  TINE_RETURN_IF_ERROR(ParsePacket({bytes, static_cast<size_t>(size)},
                                   std::move(whole), frames));
  return Received::kYes;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

bool NextFrameIs(FrameType type, int socket) {
  char start[64];
  const ssize_t size =
      recv(socket, start, sizeof start, MSG_PEEK | MSG_DONTWAIT);
  return size > 0 && FirstFrameType({start, static_cast<size_t>(size)}) == type;
}

absl::StatusOr<DescriptorPtr> MakeEpoll() {
  return Descriptor::Open(OnFork::kClose, "make an epoll instance",
                          [] { return epoll_create1(EPOLL_CLOEXEC); });
}

absl::StatusOr<DescriptorPtr> MakeEventFd(bool readable) {
  return Descriptor::Open(OnFork::kClose, "make an eventfd", [readable] {
    return eventfd(readable ? 1 : 0, EFD_CLOEXEC | EFD_NONBLOCK);
  });
}

bool WaitFor(int fd, int16_t events, Deadline deadline) {
  pollfd entry{.fd = fd, .events = events, .revents = 0};
  while (poll(&entry, 1, MillisecondsUntil(deadline)) <= 0) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

}  // namespace tine::internal
