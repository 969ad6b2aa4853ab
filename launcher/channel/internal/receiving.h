// A channel's receiving end; see shared_state.h. Thread-safe. Its methods may
// throw std::bad_alloc.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_RECEIVING_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_RECEIVING_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/channel/internal/end_base.h"
#include "tine/launcher/channel/internal/patience.h"
#include "tine/launcher/internal/transport/packet.h"

namespace tine::internal {

class Receiving : public EndBase {
 public:
  using EndBase::EndBase;

  absl::Status Receive(ValueReader read, Patience patience);
  absl::StatusOr<int> PollableFd();

 private:
  // One message, from the ring if `frames` is empty.
  struct Arrival {
    Ring::Record record;
    std::vector<Frame> frames;
  };

  // kLookAgain: this found ballast, or that the ring comes first.
  enum class Found : uint8_t { kMessage, kNothing, kLookAgain, kEnd };

  // Blocks until there is a message. Sets `slept` if it does sleep.
  absl::Status Take(Arrival& arrival, Patience& patience, bool& slept);
  void LetMessagesGather();
  absl::StatusOr<Found> TakeFromRing(Arrival& arrival);
  absl::StatusOr<Found> TakeFromSocket(Arrival& arrival);
  absl::StatusOr<Found> ReadPacket(Arrival& arrival);
  bool SocketIsReadable() const;
  // Changes with each message that is sent, and each end that is let go of.
  uint64_t News() const;
  void SleepOnSocket(Deadline deadline);
  void UpdateBacklogFlag();

  std::atomic<int> pauses_to_gather_ = 0;

  // If messages are in the ring at the first PollableFd, the socket would not
  // show them. It then gives `both_`, an epoll instance with the socket and
  // `backlog_`, an eventfd that is readable while `shows_backlog_` is set.
  std::mutex polling_mutex_;
  bool gave_socket_ = false;
  DescriptorPtr both_;
  DescriptorPtr backlog_;
  std::atomic<bool> shows_backlog_ = false;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_RECEIVING_H_
