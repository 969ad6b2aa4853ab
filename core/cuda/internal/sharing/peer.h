// A process that shares GPU memory, as the others see it: whether it lives, and
// a few shared pages on which it posts news. Both outlast it, and need neither
// its pid nor any right over it.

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

// Drivers have failed at some twenty thousand interprocess events.
inline constexpr size_t kMostSharedEvents = 1000;

class Peer;
using PeerPtr = std::shared_ptr<const Peer>;

// Thread-safe.
class Peer {
 public:
  struct Board {
    uint64_t id;  // Random.
    int64_t pid;  // For messages.
    // Goes up when the peer frees memory that others may keep mapped.
    std::atomic<uint64_t> frees;
    // For each of its events, the last recording that is known to have fired.
    std::array<std::atomic<uint64_t>, kMostSharedEvents> fired;
  };

  static absl::StatusOr<PeerPtr> Self();
  // From what file() gave in another process.
  static absl::StatusOr<PeerPtr> Open(DescriptorPtr file);

  Peer(DescriptorPtr file, Mapping mapping, DescriptorPtr life)
      : file_(std::move(file)),
        mapping_(std::move(mapping)),
        life_(std::move(life)) {}

  const DescriptorPtr& file() const { return file_; }
  Board& board() const { return *reinterpret_cast<Board*>(mapping_.data()); }
  uint64_t id() const { return board().id; }
  bool is_self() const { return life_ != nullptr; }
  bool IsAlive() const;

 private:
  DescriptorPtr file_;
  Mapping mapping_;
  // Only in the process itself: a second opening, locked until it dies.
  DescriptorPtr life_;
};

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_PEER_H_
