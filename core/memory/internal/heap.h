// Storages in ordinary host memory, which other processes cannot map.

#ifndef TINE_CORE_MEMORY_INTERNAL_HEAP_H_
#define TINE_CORE_MEMORY_INTERNAL_HEAP_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// Allocates `size` bytes, aligned to kAlignment.
absl::StatusOr<StoragePtr> AllocateHeap(size_t size, bool zeroed);

// A storage over the caller's memory. It holds `owner`, which must keep that
// memory valid.
StoragePtr BorrowHostMemory(std::byte* data, size_t size, bool writable,
                            std::shared_ptr<const void> owner);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_HEAP_H_
