#include "tine/launcher/channel/internal/quota.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// With the kernel's own header, each just fits a power of two.
constexpr std::array<uint16_t, 4> kPacketSizes = {3584, 1536, 512, 128};

int Charged(int sending) {
  int bytes = 0;
  ioctl(sending, SIOCOUTQ, &bytes);
  return bytes;
}

absl::StatusOr<int> MeasureCost(int sending, int receiving, uint16_t size) {
  std::string probe(size, '\0');
  if (send(sending, probe.data(), size, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    return ErrnoError(errno, "make a channel");
  }
  const int cost = Charged(sending);
  if (recv(receiving, probe.data(), size, MSG_DONTWAIT) < 0) {
    return ErrnoError(errno, "make a channel");
  }
  if (cost > 0) return cost;
  return absl::UnimplementedError(
      "A channel needs the SIOCOUTQ ioctl, which this system refuses");
}

// Returns the size that the kernel granted.
absl::StatusOr<int> ResizeBuffer(int sending, int64_t bytes) {
  // The kernel doubles what it is asked for.
  int size = static_cast<int>(std::min<int64_t>(bytes, INT_MAX) / 2);
  socklen_t length = sizeof size;
  if (setsockopt(sending, SOL_SOCKET, SO_SNDBUF, &size, length) != 0 ||
      getsockopt(sending, SOL_SOCKET, SO_SNDBUF, &size, &length) != 0) {
    return ErrnoError(errno, "size a channel");
  }
  return size;
}

}  // namespace

absl::StatusOr<Quota> SetQuota(int sending, int receiving, int capacity) {
  if (capacity < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "A channel's capacity must be at least 1, not ", capacity));
  }
  int most = 0;
  for (const uint16_t size : kPacketSizes) {
    TINE_ASSIGN_OR_RETURN(const int cost,
                          MeasureCost(sending, receiving, size));
    // poll() calls a socket writable while at most a quarter of its buffer is
    // in use. At this size, that is while there is room.
    const int64_t ideal = (4 * int64_t{capacity} - 2) * cost;
    TINE_ASSIGN_OR_RETURN(const int granted, ResizeBuffer(sending, ideal));
    most = granted / cost;
    if (capacity <= most) return Quota{capacity, size, cost};
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "A channel's capacity of ", capacity, " is past this system's limit of ",
      most, ". Send batches, or raise net.core.wmem_max with sysctl"));
}

int CountPackets(int sending, const Quota& quota) {
  // A packet that is being freed is still charged a byte.
  return (Charged(sending) + quota.packet_cost / 2) / quota.packet_cost;
}

}  // namespace tine::internal
