// A channel's two ends, without their type: a socket pair, used one way.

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

// A timeout; or nothing for TrySend and TryReceive, which must not block.
using OptionalTimeout = std::optional<absl::Duration>;

struct SendingEnd {
  absl::Status Send(ValueWriter write, OptionalTimeout timeout) const;
  absl::StatusOr<int> PollableFd() const;

  std::shared_ptr<Descriptor> socket = nullptr;
  Quota quota = {};

  static constexpr auto kTineFields =
      std::tuple(&SendingEnd::socket, &SendingEnd::quota);
};

struct ReceivingEnd {
  absl::Status Receive(ValueReader read, OptionalTimeout timeout) const;
  absl::StatusOr<int> PollableFd() const;

  std::shared_ptr<Descriptor> socket = nullptr;

  static constexpr auto kTineFields = std::tuple(&ReceivingEnd::socket);
};

struct ChannelEnds {
  SendingEnd sending;
  ReceivingEnd receiving;
};

absl::StatusOr<ChannelEnds> MakeChannelEnds(int capacity);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_ENDS_H_
