// Messages as packets for a SOCK_SEQPACKET socket. A frame is one message with
// a type and an id; a packet holds one or more frames. A packet arrives whole
// or not at all, so a killed peer tears nothing and holds no lock. No function
// here throws: a failed allocation is an error.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_PACKET_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_PACKET_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tine/core/cuda/internal/standing_leases.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// process/internal/protocol.h and pool/internal/child/worker_main.h say what
// each frame means, and when it is sent.
enum class FrameType : uint16_t {
  // From a parent to its child.
  kSurroundings,
  kCall,
  kForkRequest,
  kTask,
  kRun,
  kBatchItem,
  kWake,
  kDropStorages,
  kNoMoreTasks,
  // From a child to its parent.
  kStarted,
  kReady,
  kResult,
  kError,
  kCrashText,
  kForked,
  kForkRefused,
  kChildExited,
  kTaskStarted,
  kTaskResult,
  kTaskError,
  kItemResult,
  kItemError,
  kResultsPosted,
  kStoragesDropped,
  kLingering,
  kGpuFailed,
  kMailboxDamaged,
  // Between the ends of a channel.
  kItem,
  kBallast,
};

struct Frame {
  FrameType type;
  uint64_t id;
  // An error if the frame arrived but its descriptors or buffer could not be
  // opened, or there was no memory for it.
  absl::StatusOr<Message> message;
};

inline constexpr size_t kMaxPacketBytes = 32 << 10;

struct Packet {
  // A packet of one frame. A message over `inline_limit` bytes is put in a
  // recycled buffer, whose descriptor the packet carries. Send a packet only
  // once. Naming its `socket` lets GPU memory that is sent again go without
  // descriptors.
  static absl::StatusOr<Packet> Make(FrameType type, uint64_t id,
                                     const Message& message,
                                     size_t inline_limit = kMaxPacketBytes,
                                     const DescriptorPtr& socket = nullptr);

  std::string bytes = {};
  std::vector<DescriptorPtr> descriptors = {};
  // The memory that the descriptors refer to, kept until the packet is sent.
  std::vector<StoragePtr> storages = {};
  SentFlags sent_flags = {};
};

// Adds a frame to the last of `packets` if it can share that one, and otherwise
// in a new packet.
absl::Status AddFrame(std::vector<Packet>& packets, FrameType type, uint64_t id,
                      const Message& message,
                      const DescriptorPtr& socket = nullptr);

// Appends the frames in `bytes` to `frames`. `descriptors` are those that came
// with the packet, or an error if some were lost. Bytes after the last frame
// must be zeros, with which a channel pads its packets.
absl::Status ParsePacket(std::string_view bytes,
                         absl::StatusOr<std::vector<DescriptorPtr>> descriptors,
                         std::vector<Frame>& frames);

// The type of the first frame in `start`, which need only hold its header.
std::optional<FrameType> FirstFrameType(std::string_view start);

// Readies the handles of frames that have just come from `socket` to be opened.
// A frame for which that fails gets the error.
void UnpackHandles(absl::Span<Frame> frames, const DescriptorPtr& socket,
                   SocketKind kind);

// Writes to `out` a frame whose body is `text`, cut to fit, and returns the
// frame's size. Async-signal-safe.
size_t FormatTextFrame(FrameType type, std::string_view text,
                       absl::Span<char> out);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_PACKET_H_
