#include "tine/core/memory/internal/shared_allocator.h"

#include <fcntl.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/mapped_storage.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr size_t kSmallestSlab = 1 << 20;
constexpr size_t kLargestSlab = 64 << 20;

// F_SEAL_SEAL keeps another process from adding a write seal, which would make
// later writable mappings fail.
absl::StatusOr<StoragePtr> MapWritable(DescriptorPtr file) {
  if (fcntl(file->get(), F_ADD_SEALS, F_SEAL_SEAL) != 0) {
    return ErrnoError(errno, "seal shared memory");
  }
  return MapStorage(HandleKind::kShared, std::move(file));
}

// A piece is never reused, since no process can know that all others are done
// with it. The kernel frees a slab when its last holder lets go.
class Slabs {
 public:
  absl::StatusOr<Allocation> Cut(size_t size) {
    size = RoundUp(size, kAlignment);
    const std::lock_guard lock(mutex_);
    if (current_ == nullptr || used_ + size > current_->size()) {
      TINE_RETURN_IF_ERROR(StartSlab());
    }
    if (used_ + size > reserved_) {
      const size_t end =
          std::min(RoundUp(used_ + size, 16 << 10), current_->size());
      TINE_RETURN_IF_ERROR(
          ReservePages(file_.lock()->get(), reserved_, end - reserved_));
      reserved_ = end;
    }
    ever_cut_ += size;
    return Allocation{current_, std::exchange(used_, used_ + size)};
  }

  void Trim(size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (current_ == nullptr || current_->size() <= bytes) return;
    current_ = nullptr;
    ever_cut_ = 0;
  }

 private:
  // A new slab is as large as all live slabs together, so that the number of
  // descriptors grows with the logarithm of the memory in use, and a program
  // that keeps few tensors holds little memory. This process cannot see which
  // slabs its receivers keep, so slabs also grow, more slowly, with all the
  // bytes that were ever cut.
  absl::Status StartSlab() {
    std::erase_if(live_, [](const auto& slab) { return slab.first.expired(); });
    size_t size = 0;
    for (const auto& slab : live_) size += slab.second;
    size = std::max(size, std::min(ever_cut_, KeptBytesLimit()) / 4);
    size = std::clamp(size, kSmallestSlab, kLargestSlab);
    TINE_ASSIGN_OR_RETURN(const DescriptorPtr file,
                          CreateMemoryFile("tine-slab", size, OnFork::kKeep));
    TINE_ASSIGN_OR_RETURN(StoragePtr slab, MapWritable(file));
    live_.emplace_back(slab, size);
    current_ = std::move(slab);
    file_ = file;
    used_ = reserved_ = 0;
    return absl::OkStatus();
  }

  std::mutex mutex_;
  std::vector<std::pair<std::weak_ptr<Storage>, size_t>> live_;
  // The slab that is being cut, kept even with no tensor in it. Otherwise a
  // sender that drops each tensor would start a slab for each, and cost its
  // receiver a descriptor for each.
  StoragePtr current_;
  std::weak_ptr<Descriptor> file_;  // Owned by `current_`.
  size_t used_ = 0;
  size_t reserved_ = 0;
  size_t ever_cut_ = 0;
};

}  // namespace

absl::StatusOr<Allocation> AllocateShared(size_t size) {
  if (size <= kLargestSlabPiece) return PerProcess<Slabs>().Cut(size);
  TINE_ASSIGN_OR_RETURN(StoragePtr storage, CreateSharedStorage(size));
  return Allocation{std::move(storage)};
}

void TrimSlabs(size_t bytes) {
  // Only making the allocator can fail, and then there is no slab.
  CatchOutOfMemory([&] { PerProcess<Slabs>().Trim(bytes); }).IgnoreError();
}

absl::StatusOr<StoragePtr> CreateSharedStorage(size_t size) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateReservedFile("tine-shared", size));
  return MapWritable(std::move(file));
}

}  // namespace tine::internal
