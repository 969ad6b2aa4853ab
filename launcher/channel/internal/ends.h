// A channel's two ends, without their type. shared_state.h says how they work.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_ENDS_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_ENDS_H_

#include <memory>
#include <optional>
#include <tuple>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/channel/internal/quota.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

class Receiving;
class Sending;

// A timeout; or nothing for TrySend and TryReceive, which must not block.
using OptionalTimeout = std::optional<absl::Duration>;

// An end as it travels. A closed one has no socket.
struct EndParts {
  std::shared_ptr<Descriptor> socket = nullptr;
  std::shared_ptr<Descriptor> memory = nullptr;
  Quota quota = {};

  static constexpr auto kTineFields =
      std::tuple(&EndParts::socket, &EndParts::memory, &EndParts::quota);
};

struct SendingEnd {
  absl::Status Send(ValueWriter write, OptionalTimeout timeout) const;
  absl::StatusOr<int> PollableFd() const;

  EndParts TineGetState() const;
  static absl::StatusOr<SendingEnd> TineFromState(EndParts parts);

  std::shared_ptr<Sending> end = nullptr;
};

struct ReceivingEnd {
  absl::Status Receive(ValueReader read, OptionalTimeout timeout) const;
  absl::StatusOr<int> PollableFd() const;
  bool is_usable() const;

  EndParts TineGetState() const;
  static absl::StatusOr<ReceivingEnd> TineFromState(EndParts parts);

  std::shared_ptr<Receiving> end = nullptr;
};

struct ChannelEnds {
  SendingEnd sending;
  ReceivingEnd receiving;
};

absl::StatusOr<ChannelEnds> MakeChannelEnds(int capacity);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_ENDS_H_
