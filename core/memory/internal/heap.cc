#include "tine/core/memory/internal/heap.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct Free {
  void operator()(void* block) const { std::free(block); }
};
using Block = std::unique_ptr<void, Free>;

class HeapStorage final : public Storage {
 public:
  HeapStorage(Block block, size_t size)
      : Storage(Aligned(block.get()), size), block_(std::move(block)) {}

  bool copied_by_fork() const override { return true; }

 private:
  static std::byte* Aligned(void* block) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    return static_cast<std::byte*>(block) +
           (RoundUp(address, kAlignment) - address);
  }

  Block block_;
};

class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(std::byte* data, size_t size, bool writable,
                  std::shared_ptr<const void> owner)
      : Storage(data, size), writable_(writable), owner_(std::move(owner)) {}

  absl::Status CheckWritable() const override {
    if (writable_) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "The tensor wraps read-only memory. Clone() it to write");
  }

 private:
  bool writable_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

absl::StatusOr<StoragePtr> AllocateHeap(size_t size, bool zeroed) {
  // Aligned by hand, since only calloc gets zero pages without touching them.
  const size_t padded = size + kAlignment;
  Block block(zeroed ? std::calloc(padded, 1) : std::malloc(padded));
  if (block == nullptr) {
    return ErrnoError(ENOMEM, absl::StrCat("allocate ", size, " bytes"));
  }
  return std::make_shared<HeapStorage>(std::move(block), size);
}

StoragePtr BorrowHostMemory(std::byte* data, size_t size, bool writable,
                            std::shared_ptr<const void> owner) {
  return std::make_shared<BorrowedStorage>(data, size, writable,
                                           std::move(owner));
}

}  // namespace tine::internal
