#include "tine/core/cuda/internal/sharing/peer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/sharing/ledger.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct Peers {
  std::mutex mutex;
  PeerPtr self;
  std::map<uint64_t, std::weak_ptr<const Peer>> by_id;
};

absl::StatusOr<Mapping> MapSharedState(const Descriptor& file, int protection) {
  return Mapping::Create(file.get(), sizeof(Peer::SharedState), protection,
                         MAP_SHARED);
}

}  // namespace

absl::StatusOr<PeerPtr> Peer::Self() {
  Peers& peers = PerProcess<Peers>();
  const std::lock_guard lock(peers.mutex);
  if (peers.self) return peers.self;
  TINE_ASSIGN_OR_RETURN(
      DescriptorPtr file,
      CreateReservedFile("tine-cuda-peer", sizeof(SharedState)));
  TINE_ASSIGN_OR_RETURN(DescriptorPtr alive_lock,
                        Reopen(file->get(), OnFork::kClose));
  if (flock(alive_lock->get(), LOCK_EX | LOCK_NB) != 0) {
    return ErrnoError(errno, "lock a file to share GPU memory");
  }
  TINE_ASSIGN_OR_RETURN(Mapping mapping,
                        MapSharedState(*file, PROT_READ | PROT_WRITE));
  const PeerPtr self = std::make_shared<const Peer>(
      std::move(file), std::move(mapping), std::move(alive_lock));
  std::random_device random;
  self->state().id = uint64_t{random()} << 32 | random();
  self->state().pid = getpid();
  peers.by_id[self->id()] = self;
  return peers.self = self;
}

absl::StatusOr<PeerPtr> Peer::Open(uint64_t id, DescriptorPtr file) {
  Peers& peers = PerProcess<Peers>();
  const std::lock_guard lock(peers.mutex);
  if (PeerPtr known = peers.by_id[id].lock()) return known;
  std::erase_if(peers.by_id,
                [](const auto& entry) { return entry.second.expired(); });
  TINE_ASSIGN_OR_RETURN(const FileInfo info,
                        InspectFile(file->get(), F_SEAL_SHRINK));
  if (info.size != sizeof(SharedState)) return MalformedGpuHandle();
  TINE_ASSIGN_OR_RETURN(Mapping mapping, MapSharedState(*file, PROT_READ));
  PeerPtr peer = std::make_shared<const Peer>(std::move(file),
                                              std::move(mapping), nullptr);
  if (peer->id() != id) return MalformedGpuHandle();
  peers.by_id[id] = peer;
  return peer;
}

bool Peer::IsAlive() const {
  return is_self() || flock(file_->get(), LOCK_SH | LOCK_NB) != 0;
}

bool Peer::IsStopped() const {
  std::ifstream status(absl::StrCat("/proc/", state().pid, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:\tT") || line.starts_with("State:\tt")) {
      return true;
    }
  }
  return false;
}

}  // namespace tine::internal
