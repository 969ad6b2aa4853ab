// Messages on a SOCK_SEQPACKET socket. Each is in one packet, which arrives
// whole or not at all, so a killed peer tears nothing and holds no lock.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_PACKET_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_PACKET_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

enum class FrameType : uint16_t {
  // To a child.
  kSurroundings,
  kCall,
  kForkRequest,
  kTask,
  kNoMoreTasks,
  // From a child.
  kStarted,
  kReady,
  kResult,
  kError,
  kCrashText,
  kForkRefused,
  kChildExited,
  kTaskStarted,
  kTaskResult,
  kTaskError,
  kMail,
  kLingering,
  kSpoiled,
  // On a channel.
  kItem,
};

struct Frame {
  FrameType type;
  uint64_t id;
  // An error if the frame arrived but what it refers to could not be opened.
  absl::StatusOr<Message> message;
};

inline constexpr size_t kMaxPacketBytes = 32 << 10;

struct Packet {
  // A message too large for `inline_limit` goes in a recycled buffer.
  static absl::StatusOr<Packet> Make(FrameType type, uint64_t id,
                                     const Message& message,
                                     size_t inline_limit = kMaxPacketBytes);

  // Adds a frame, unless it does not fit or either has descriptors.
  bool TryAppend(FrameType type, uint64_t id, const Message& message);

  std::string bytes = {};
  std::vector<DescriptorPtr> descriptors = {};
  // Kept until the packet is in the kernel's hands.
  std::vector<StoragePtr> storages = {};
};

// Appends the frames in `bytes`. `descriptors` is an error if some were lost.
// Bytes after the last frame must be zeros; a channel pads with them.
absl::Status ParsePacket(std::string_view bytes,
                         absl::StatusOr<std::vector<DescriptorPtr>> descriptors,
                         std::vector<Frame>& frames);

// Writes a frame whose body is `text`, cut to fit, and returns its size.
// Async-signal-safe.
size_t FormatTextFrame(FrameType type, std::string_view text,
                       absl::Span<char> out);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_PACKET_H_
