#include "tine/kernels/internal/scratch.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr size_t kIdleLimit = size_t{64} << 20;
constexpr size_t kSmallestBlock = size_t{64} << 10;
constexpr size_t kOverreadBytes = 1024;

class IdleBlocks {
 public:
  // Takes a kept block of that size, or returns null.
  float* Take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (found == blocks_.end()) return nullptr;
    float* data = found->data;
    blocks_.erase(found);
    total_ -= bytes;
    return data;
  }

  void Keep(float* data, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    TrimLocked(kIdleLimit - bytes);
    blocks_.push_back({data, bytes});
    total_ += bytes;
  }

  void Clear() {
    const std::scoped_lock lock(mutex_);
    TrimLocked(0);
  }

 private:
  struct Block {
    float* data;
    size_t bytes;
  };

  void TrimLocked(size_t limit) {
    while (total_ > limit) {
      munmap(blocks_.front().data, blocks_.front().bytes);
      total_ -= blocks_.front().bytes;
      blocks_.erase(blocks_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;  // Oldest first.
  size_t total_ = 0;
};

}  // namespace

void RecycleScratch::operator()(float* data) const {
  if (bytes <= kIdleLimit) {
    PerProcess<IdleBlocks>().Keep(data, bytes);
  } else {
    munmap(data, bytes);
  }
}

absl::StatusOr<Scratch> TakeScratch(int64_t count) {
  size_t bytes = count * sizeof(float) + kOverreadBytes;
  if (bytes <= kIdleLimit) {
    // Rounds up to a power of two, which makes reuse likely. Pages that are
    // never touched cost nothing.
    bytes = std::bit_ceil(std::max(bytes, kSmallestBlock));
    if (float* data = PerProcess<IdleBlocks>().Take(bytes)) {
      return Scratch(data, {bytes});
    }
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    return ErrnoError(error,
                      absl::StrCat("map ", bytes, " bytes of working memory"));
  }
  madvise(data, bytes, MADV_DONTFORK);
  return Scratch(static_cast<float*>(data), {bytes});
}

void ReleaseIdleScratch() { PerProcess<IdleBlocks>().Clear(); }

}  // namespace tine::internal
