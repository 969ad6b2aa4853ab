// A Peer is a process that shares GPU memory, as other processes see it. It is
// a small memory file in which that process publishes its state, and on which
// it holds a lock for as long as it lives. Reading either needs no pid and no
// permission over the process, and still works after the process has ended.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_PEER_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_PEER_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// The most sends of one process whose GPU work can be unfinished at once.
inline constexpr size_t kMostSenderEvents = 1024;

class Peer;
using PeerPtr = std::shared_ptr<const Peer>;

// Thread-safe.
class Peer {
 public:
  // The contents of the file. Only the process that it describes writes it.
  struct SharedState {
    // For each of its events, the last recording that has fired. The GPU writes
    // these, so they come first and fill whole pages.
    std::array<std::atomic<uint64_t>, kMostSenderEvents> fired;
    // Set for an event that will never fire again, since a kernel has failed.
    std::array<std::atomic<uint8_t>, kMostSenderEvents> failed;
    uint64_t id;  // Random.
    int64_t pid;
  };

  // The Peer of this process.
  static absl::StatusOr<PeerPtr> Self();
  // The Peer with that id, which is opened from the descriptor that its file()
  // gave unless this process has it already.
  static absl::StatusOr<PeerPtr> Open(uint64_t id, DescriptorPtr file);

  Peer(DescriptorPtr file, Mapping mapping, DescriptorPtr alive_lock)
      : file_(std::move(file)),
        mapping_(std::move(mapping)),
        alive_lock_(std::move(alive_lock)) {}

  const DescriptorPtr& file() const { return file_; }
  SharedState& state() const {
    return *reinterpret_cast<SharedState*>(mapping_.data());
  }
  uint64_t id() const { return state().id; }
  bool is_self() const { return alive_lock_ != nullptr; }
  bool IsAlive() const;
  // Whether a signal or a debugger has stopped it. This needs its pid, and so
  // is false where /proc cannot tell.
  bool IsStopped() const;

 private:
  DescriptorPtr file_;
  Mapping mapping_;
  // Null unless this is Self(). Holds the exclusive flock on the file that
  // IsAlive tests, which the kernel drops when the process dies.
  DescriptorPtr alive_lock_;
};

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_PEER_H_
