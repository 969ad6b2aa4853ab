#include "tine/launcher/group/internal/peers.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/byte_lock.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

absl::StatusOr<DescriptorPtr> PeerTable::Reopen(const Descriptor& file) {
  return Descriptor::Reopen(OnFork::kClose, "open a barrier", file.get());
}

absl::StatusOr<uint32_t> PeerTable::Join(const Descriptor& own, pid_t owner) {
  const uint32_t slot = used_.load() < kSlots ? used_.fetch_add(1) : kSlots;
  if (slot >= kSlots) {
    return absl::ResourceExhaustedError(
        absl::StrCat("A barrier can be sent at most ", kSlots / 2,
                     " times; make a new one for a new set of peers"));
  }
  if (!SetByteLock(own, F_WRLCK, slot)) {
    if (errno != EINVAL) return ErrnoError(errno, "join a barrier");
    return absl::UnimplementedError(
        "A barrier needs fcntl(F_OFD_SETLK), which this system lacks, as older "
        "versions of gVisor do. Use a newer one, or a channel or an event");
  }
  owners_[slot].store(owner);
  return slot;
}

void PeerTable::Leave(uint32_t slot) {
  if (slot < kSlots) owners_[slot].store(0);
}

std::optional<pid_t> PeerTable::FindLost(
    const Descriptor& file, absl::FunctionRef<bool(uint32_t)> known_alive) {
  const uint32_t used = std::min(used_.load(), kSlots);
  const uint32_t first = next_to_check_.load();
  int asked = 0;
  for (uint32_t step = 0; step < used; ++step) {
    const uint32_t slot = (first + step) % used;
    if (owners_[slot].load() == 0 || known_alive(slot)) continue;
    if (++asked > kLocksPerCheck) {
      next_to_check_.store(slot);
      break;
    }
    if (!IsByteUnlocked(file, slot)) continue;
    // The peer may have called Leave since the first check.
    if (const pid_t owner = owners_[slot].load()) return owner;
  }
  return std::nullopt;
}

}  // namespace tine::internal
