// Allocates shared memory. Small allocations are cut from a slab, which is one
// larger memory file, so that thousands of tensors need only one descriptor and
// one mapping.

#ifndef TINE_CORE_MEMORY_INTERNAL_SHARED_ALLOCATOR_H_
#define TINE_CORE_MEMORY_INTERNAL_SHARED_ALLOCATOR_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// A larger allocation than this gets a memory file of its own.
inline constexpr size_t kLargestSlabPiece = 64 << 10;

// Allocates `size` (not 0) bytes of zeros, with their pages reserved.
absl::StatusOr<Allocation> AllocateShared(size_t size);

// Like AllocateShared, but always in a memory file of its own.
absl::StatusOr<StoragePtr> CreateSharedStorage(size_t size);

// Drops the allocator's own reference to the current slab, if that is larger
// than `bytes`. Tensors in the slab keep it alive.
void TrimSlabs(size_t bytes);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_SHARED_ALLOCATOR_H_
