#include "tine/core/memory/internal/recycler.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct Buffer {
  Buffer(DescriptorPtr file, Mapping mapping)
      : file(std::move(file)), mapping(std::move(mapping)) {}

  DescriptorPtr file;
  Mapping mapping;
  // Whether a storage in this process uses the buffer. If so, there is no need
  // to ask the kernel about leases.
  std::atomic<bool> held{false};
};

// Rounds `size` up to one of four sizes in each doubling, so that buffers can
// be reused and at most a fifth of one is wasted.
size_t SizeClass(size_t size) {
  constexpr size_t kSmallest = 64 << 10;
  return size <= kSmallest ? kSmallest
                           : RoundUp(size, std::bit_floor(size) / 4);
}

// A pointer that keeps `buffer` marked as held for as long as it lives.
class HeldBuffer {
 public:
  explicit HeldBuffer(std::shared_ptr<Buffer> buffer)
      : buffer_(std::move(buffer)) {
    buffer_->held = true;
  }
  HeldBuffer(HeldBuffer&&) noexcept = default;
  HeldBuffer& operator=(HeldBuffer&&) = delete;
  ~HeldBuffer() {
    if (buffer_) buffer_->held = false;
  }

  Buffer& operator*() const { return *buffer_; }
  Buffer* operator->() const { return buffer_.get(); }

 private:
  std::shared_ptr<Buffer> buffer_;
};

bool IsFree(const Buffer& buffer) {
  return !buffer.held && flock(buffer.file->get(), LOCK_EX | LOCK_NB) == 0 &&
         flock(buffer.file->get(), LOCK_UN) == 0;
}

absl::StatusOr<std::shared_ptr<Buffer>> CreateBuffer(size_t size) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateMemoryFile("tine-buffer", size, OnFork::kClose));
  if (fcntl(file->get(), F_ADD_SEALS, F_SEAL_SEAL) != 0) {
    return ErrnoError(errno, "seal shared memory");
  }
  TINE_RETURN_IF_ERROR(ReservePages(file->get(), 0, size));
  TINE_ASSIGN_OR_RETURN(
      Mapping mapping,
      Mapping::Create(file->get(), size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_POPULATE));
  return std::make_shared<Buffer>(std::move(file), std::move(mapping));
}

// All kept buffers count against the limit, leased or not, since any of them
// can become idle without this process being told.
class Recycler {
 public:
  std::optional<HeldBuffer> TakeFree(size_t size) {
    const std::lock_guard lock(mutex_);
    for (auto entry = kept_.begin(); entry != kept_.end(); ++entry) {
      if ((*entry)->mapping.size() != size || !IsFree(**entry)) continue;
      kept_.splice(kept_.begin(), kept_, entry);
      return HeldBuffer(kept_.front());
    }
    return std::nullopt;
  }

  void Keep(std::shared_ptr<Buffer> buffer) {
    {
      const std::lock_guard lock(mutex_);
      kept_.push_front(std::move(buffer));
      bytes_ += kept_.front()->mapping.size();
    }
    Trim(KeptBytesBudget());
  }

  void Trim(size_t bytes) {
    const DeferCancellation defer;
    const size_t count = CurrentDescriptorBudgets().kept_buffers;
    const std::lock_guard lock(mutex_);
    while (bytes_ > bytes || kept_.size() > count) {
      const Buffer& oldest = *kept_.back();
      // Punching a hole frees the pages even if receivers still have the buffer
      // mapped.
      if (IsFree(oldest)) {
        fallocate(oldest.file->get(),
                  FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  static_cast<off_t>(oldest.mapping.size()));
      }
      bytes_ -= oldest.mapping.size();
      kept_.pop_back();
    }
  }

  // Whether to keep a new buffer of `size` bytes.
  bool MayKeep(size_t size) {
    if (size > KeptBytesBudget()) return false;
    const DescriptorBudgets budgets = CurrentDescriptorBudgets();
    {
      const std::lock_guard lock(mutex_);
      // In the second case it takes the place of another.
      if (kept_.size() < budgets.usual_buffers ||
          kept_.size() >= budgets.kept_buffers) {
        return true;
      }
    }
    return !FewDescriptorsAreLeft();
  }

  std::atomic<size_t> leases_held{0};

 private:
  std::mutex mutex_;
  std::list<std::shared_ptr<Buffer>> kept_;  // Most recently used first.
  size_t bytes_ = 0;
};

class OutgoingStorage final : public LeasedStorage {
 public:
  OutgoingStorage(HeldBuffer buffer, size_t size, DescriptorPtr lease,
                  pid_t owner)
      : LeasedStorage(buffer->mapping.data(), size),
        buffer_(std::move(buffer)),
        lease_(std::move(lease)),
        owner_(owner) {
    ++PerProcess<Recycler>().leases_held;
  }

  ~OutgoingStorage() override {
    if (!inherited()) --PerProcess<Recycler>().leases_held;
  }

  bool can_hand_over() const override { return !inherited(); }
  const Mapping* pages() const override { return &buffer_->mapping; }

  absl::StatusOr<Handle> Export() const override {
    return LeaseHandle({.size = size(), .owner = owner_}, lease_);
  }

 private:
  HeldBuffer buffer_;
  DescriptorPtr lease_;
  pid_t owner_;
};

absl::StatusOr<DescriptorPtr> TakeLease(const Buffer& buffer, OnFork on_fork) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr lease,
                        Reopen(buffer.file->get(), on_fork));
  if (flock(lease->get(), LOCK_SH | LOCK_NB) != 0) {
    return ErrnoError(errno, "lease a buffer");
  }
  return lease;
}

}  // namespace

absl::StatusOr<StoragePtr> AcquireBuffer(size_t size, OnFork on_fork) {
  Recycler& recycler = PerProcess<Recycler>();
  const size_t capacity = SizeClass(size);
  if (std::optional<HeldBuffer> buffer = recycler.TakeFree(capacity)) {
    TINE_ASSIGN_OR_RETURN(DescriptorPtr lease, TakeLease(**buffer, on_fork));
    return std::make_shared<OutgoingStorage>(*std::move(buffer), size,
                                             std::move(lease), getpid());
  }

  const bool keep = recycler.MayKeep(capacity);
  TINE_ASSIGN_OR_RETURN(const std::shared_ptr<Buffer> buffer,
                        CreateBuffer(keep ? capacity : size));
  HeldBuffer held(buffer);
  if (keep) {
    if (absl::StatusOr<DescriptorPtr> lease = TakeLease(*buffer, on_fork);
        lease.ok()) {
      recycler.Keep(buffer);
      return std::make_shared<OutgoingStorage>(std::move(held), size,
                                               *std::move(lease), getpid());
    }
  }
  // There is no room to keep the buffer, or the system has no /proc or no flock
  // for a lease. So it is used only once.
  return std::make_shared<OutgoingStorage>(std::move(held), size, buffer->file,
                                           0);
}

bool LeasesAreScarce() {
  const size_t held = PerProcess<Recycler>().leases_held;
  if (held < 2) return false;
  const DescriptorBudgets budgets = CurrentDescriptorBudgets();
  if (held < budgets.usual_buffers / 2) return false;
  return held >= budgets.waiting_buffers || FewDescriptorsAreLeft();
}

bool LeasesAreExhausted() {
  return PerProcess<Recycler>().leases_held >=
         CurrentDescriptorBudgets().leases;
}

void TrimBuffers(size_t bytes) {
  // Only making the recycler can fail, and then nothing is kept.
  CatchOutOfMemory([&] { PerProcess<Recycler>().Trim(bytes); }).IgnoreError();
}

}  // namespace tine::internal
