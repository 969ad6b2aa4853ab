// Which processes hold a barrier, as the kernel sees it, so that a waiter
// learns when one of them dies.
//
// Each peer has a slot in the table, and a lock on that byte of the barrier's
// file through an open file description of its own. The lock lasts while that
// description is open or in flight, so it ends if the peer dies, even before
// the peer has read the message that brought it the barrier.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_PEERS_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_PEERS_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Lives in the shared block, and starts as zeros.
class PeerTable {
 public:
  // Each peer uses two slots: one while the barrier is on its way to the peer,
  // and one once it has arrived.
  static constexpr uint32_t kSlots = 1 << 14;
  // The owner of a slot whose barrier is still on its way.
  static constexpr pid_t kUnknown = -1;
  // The kernel walks all of a file's locks to find one, so to ask about every
  // slot at once would take quadratic time.
  static constexpr int kLocksPerCheck = 128;

  // Opens the barrier's file again, for a new file description that holds no
  // slot yet.
  static absl::StatusOr<DescriptorPtr> Reopen(const Descriptor& file);

  // Takes a slot for as long as `own`, a result of Reopen, is open.
  absl::StatusOr<uint32_t> Join(const Descriptor& own, pid_t owner);
  // Gives up a slot on purpose, so that FindLost does not report its closing.
  void Leave(uint32_t slot);
  // The owner of a slot whose description closed without Leave, if it finds
  // one. It passes over the slots that are `known_alive`, and asks the kernel
  // about kLocksPerCheck of the rest. The next call, in any process, goes on
  // from there.
  std::optional<pid_t> FindLost(const Descriptor& file,
                                absl::FunctionRef<bool(uint32_t)> known_alive);

 private:
  std::atomic<uint32_t> used_;
  std::atomic<uint32_t> next_to_check_;
  std::atomic<pid_t> owners_[kSlots];
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_PEERS_H_
