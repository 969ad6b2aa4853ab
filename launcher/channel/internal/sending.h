// A channel's sending end; see shared_state.h. Thread-safe. Its methods may
// throw std::bad_alloc.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_SENDING_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_SENDING_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/channel/internal/end_base.h"
#include "tine/launcher/channel/internal/patience.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/launcher/internal/transport/socket_io.h"

namespace tine::internal {

class Sending : public EndBase {
 public:
  using EndBase::EndBase;

  absl::Status Send(ValueWriter write, Patience patience);
  absl::StatusOr<int> PollableFd();

 private:
  bool HasRoom() const;
  // Asks the kernel, unless it just has and no end was let go of since.
  bool HasNoReceiver();
  // Also ends when the last receiver goes. Sets `slept` if it does sleep.
  bool WaitForRoom(Patience& patience, bool& slept);

  // kClosed or kNoSpace means that the message must go by the socket.
  Ring::Written WriteToRing(std::string_view body, Patience& patience);
  bool TakeWritersMark();
  bool MayReopenRing() const;

  absl::StatusOr<Packet> MakePacket(FrameType type,
                                    const Message& message) const;
  // Gives nothing if another sender stays in mid-send until `deadline`.
  absl::StatusOr<std::optional<Sent>> SendIfRoom(const Packet& packet,
                                                 Deadline deadline);
  absl::StatusOr<Sent> PutInSocket(const Packet& packet);

  // When the kernel last said that there is a receiver, and the count of
  // closings then.
  std::atomic<uint64_t> had_receiver_at_ = 0;
  std::atomic<uint32_t> closings_then_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_SENDING_H_
