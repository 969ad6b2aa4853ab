// Enforcing a channel's capacity, which is in messages, on a socket that counts
// bytes.
//
// Every packet is padded to one size, so the bytes that the kernel charges the
// sending socket tell how many packets wait. A count of tine's own could be
// left wrong by a killed peer.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_QUOTA_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_QUOTA_H_

#include <cstdint>
#include <tuple>

#include "absl/status/statusor.h"

namespace tine::internal {

struct Quota {
  int capacity = 0;
  uint16_t packet_bytes = 0;
  // The bytes that the kernel charges for one packet, its overhead included.
  int packet_cost = 0;

  static constexpr auto kTineFields =
      std::tuple(&Quota::capacity, &Quota::packet_bytes, &Quota::packet_cost);
};

// Sizes the buffer of a new socket pair for `capacity` messages, and chooses
// the largest packet size with which they fit.
absl::StatusOr<Quota> SetQuota(int sending, int receiving, int capacity);

// How many packets wait in the socket.
int CountPackets(int sending, const Quota& quota);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_QUOTA_H_
