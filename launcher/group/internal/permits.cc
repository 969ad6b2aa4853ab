#include "tine/launcher/group/internal/permits.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <utility>

#include "tine/core/os/internal/byte_lock.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr uint64_t kPidMask = 0xffffffff;

pid_t PidOf(uint64_t holder) { return static_cast<pid_t>(holder & kPidMask); }

size_t BlockSize(int count) {
  return sizeof(Permits::Waiting) + count * sizeof(uint64_t);
}

absl::Status LockError(int error) {
  if (error != EINVAL) return ErrnoError(error, "take a semaphore's permit");
  return absl::UnimplementedError(
      "A semaphore needs fcntl(F_OFD_SETLK), which this system lacks, as older "
      "versions of gVisor do. Use a newer one, or a mutex");
}

absl::StatusOr<std::shared_ptr<Permits>> ViewOf(
    std::shared_ptr<SharedBlock> block, int count) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr own,
                        Descriptor::Reopen(OnFork::kClose, "open a semaphore",
                                           block->file->get()));
  return std::make_shared<Permits>(std::move(block), std::move(own), count);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Permits>> Permits::Create(int count) {
  TINE_ASSIGN_OR_RETURN(auto block, SharedBlock::Create(BlockSize(count)));
  return ViewOf(std::move(block), count);
}

absl::StatusOr<std::shared_ptr<Permits>> Permits::Open(DescriptorPtr file,
                                                       int count) {
  TINE_ASSIGN_OR_RETURN(auto block,
                        SharedBlock::Open(std::move(file), BlockSize(count)));
  return ViewOf(std::move(block), count);
}

Permits::Permits(std::shared_ptr<SharedBlock> block, DescriptorPtr own,
                 int count)
    : block_(std::move(block)),
      own_(std::move(own)),
      count_(count),
      held_here_(count) {}

std::atomic<uint64_t>& Permits::holder(uint32_t index) const {
  return reinterpret_cast<std::atomic<uint64_t>*>(&waiting() + 1)[index];
}

absl::StatusOr<std::optional<uint32_t>> Permits::TryTake(bool from_the_dead) {
  const std::lock_guard lock(mutex_);
  const auto will_do = [&](uint64_t value) {
    return from_the_dead || PidOf(value) == 0;
  };
  for (uint32_t index = 0; index < count_; ++index) {
    if (held_here_[index] || !will_do(holder(index))) continue;
    if (!SetByteLock(*own_, F_WRLCK, index)) {
      if (errno == EAGAIN || errno == EACCES) continue;
      return LockError(errno);
    }
    const uint64_t before = holder(index);
    // Another process may have taken it and died since the first look.
    if (!will_do(before)) {
      SetByteLock(*own_, F_UNLCK, index);
      continue;
    }
    holder(index) = (before | kPidMask) + 1 + getpid();
    held_here_[index] = true;
    return index;
  }
  return std::nullopt;
}

void Permits::Release(uint32_t index) {
  const std::lock_guard lock(mutex_);
  holder(index) &= ~kPidMask;
  SetByteLock(*own_, F_UNLCK, index);
  held_here_[index] = false;
}

std::optional<uint64_t> Permits::DeadHolderOf(uint32_t index) const {
  const uint64_t seen = holder(index);
  if (PidOf(seen) == 0 || !IsByteUnlocked(*own_, index) ||
      holder(index) != seen) {
    return std::nullopt;
  }
  return seen;
}

std::set<pid_t> Permits::FindDeadHolders() const {
  std::set<pid_t> pids;
  for (uint32_t index = 0; index < count_; ++index) {
    if (const auto dead = DeadHolderOf(index)) pids.insert(PidOf(*dead));
  }
  return pids;
}

void Permits::FreeThoseOfDeadHolders() {
  for (uint32_t index = 0; index < count_; ++index) {
    if (std::optional<uint64_t> dead = DeadHolderOf(index)) {
      holder(index).compare_exchange_strong(*dead, *dead & ~kPidMask);
    }
  }
}

}  // namespace tine::internal
