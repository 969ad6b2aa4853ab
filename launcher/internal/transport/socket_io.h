// Sending and receiving packets. No call raises SIGPIPE, or throws.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_SOCKET_IO_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_SOCKET_IO_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/internal/transport/packet.h"

namespace tine::internal {

inline constexpr size_t kMaxDescriptorsPerMessage = 25'000;

enum class Sent : uint8_t {
  kYes,
  // The socket's buffer has no room.
  kFull,
  // This user has too many descriptors in flight (ETOOMANYREFS). poll() does
  // not show when that ends, so try again after kCongestionPause, for up to
  // kCongestionLimit.
  kCongested,
  kPeerGone,
};

inline constexpr absl::Duration kCongestionPause = absl::Milliseconds(2);
inline constexpr absl::Duration kCongestionLimit = absl::Seconds(30);
absl::Status CongestionError();

// Sends the packet if that can be done without blocking.
absl::StatusOr<Sent> TrySend(int socket, const Packet& packet);

// Blocks until the packet is sent. Gives kFull if `deadline` passes, and an
// error if congestion outlasts kCongestionLimit.
absl::StatusOr<Sent> SendBy(int socket, const Packet& packet,
                            Deadline deadline);

enum class Received : uint8_t { kYes, kNothingYet, kEnd };

// Reads one packet, if one is waiting, and appends its frames. Never blocks. If
// there is no memory for a message, its frame has that error.
absl::StatusOr<Received> TryReceive(int socket, std::vector<Frame>& frames);

// Whether a packet waits that starts with such a frame. It stays in the socket.
bool NextFrameIs(FrameType type, int socket);

absl::StatusOr<DescriptorPtr> MakeEpoll();
// An eventfd that never blocks.
absl::StatusOr<DescriptorPtr> MakeEventFd(bool readable);

// Blocks until poll() reports `events`, a hang-up or an error; or returns false
// at `deadline`.
bool WaitFor(int fd, int16_t events, Deadline deadline);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_SOCKET_IO_H_
