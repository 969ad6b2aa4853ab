// The error of a barrier, mutex or semaphore whose peer has gone. It is marked,
// so that a group can report the rank that went and not the one that noticed.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_LOST_PEER_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_LOST_PEER_H_

#include <string_view>

#include "absl/status/status.h"

namespace tine::internal {

absl::Status LostPeerError(std::string_view message);
bool IsLostPeer(const absl::Status& status);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_LOST_PEER_H_
