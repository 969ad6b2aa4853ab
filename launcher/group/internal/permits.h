// Who holds each of a semaphore's permits, as the kernel sees it.
//
// To hold permit i is to lock byte i of the semaphore's file, through an open
// file description that no other process has. The holder writes its pid beside
// the permit once it has the lock, and erases it before it unlocks. So a pid
// with no lock is that of a holder that died. Unlike a robust mutex, such a
// lock may be released by any thread. Waiters hold nothing.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_PERMITS_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_PERMITS_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/group/internal/shared_block.h"

namespace tine::internal {

// One process's view of the permits. Thread-safe, and no method blocks.
class Permits {
 public:
  // What waiters share. It starts as zeros.
  struct Waiting {
    // A futex, which changes when a permit is freed or a death is found.
    std::atomic<uint32_t> news;
    // When a waiter last looked for dead holders, in units of its own choice.
    std::atomic<int64_t> last_check;
  };

  static absl::StatusOr<std::shared_ptr<Permits>> Create(int count);
  static absl::StatusOr<std::shared_ptr<Permits>> Open(DescriptorPtr file,
                                                       int count);

  Permits(std::shared_ptr<SharedBlock> block, DescriptorPtr own, int count);

  const SharedBlock& block() const { return *block_; }
  int count() const { return static_cast<int>(count_); }
  Waiting& waiting() const { return block_->as<Waiting>(); }

  // The index of a permit that the caller now holds, if one was free. With
  // `from_the_dead`, a dead holder's will do too.
  absl::StatusOr<std::optional<uint32_t>> TryTake(bool from_the_dead);
  void Release(uint32_t index);

  // The pids of the holders that died.
  std::set<pid_t> FindDeadHolders() const;
  // Frees the permits of all such holders.
  void FreeThoseOfDeadHolders();

 private:
  // The holder's pid, or 0, below a count of the permit's uses. The count tells
  // a holder that died from one that released the permit and took it again.
  std::atomic<uint64_t>& holder(uint32_t index) const;
  // The value of holder(index), if it names a holder that died.
  std::optional<uint64_t> DeadHolderOf(uint32_t index) const;

  const std::shared_ptr<SharedBlock> block_;
  const DescriptorPtr own_;
  const uint32_t count_;
  // The locks of one description do not exclude each other, so these two keep
  // this process's threads apart.
  std::mutex mutex_;
  std::vector<bool> held_here_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_PERMITS_H_
