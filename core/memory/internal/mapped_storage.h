// Storages that map a descriptor of their own: shared memory, frozen (sealed)
// memory, or a file. However often the same memory arrives, a process maps it
// once, unless it is copy-on-write.

#ifndef TINE_CORE_MEMORY_INTERNAL_MAPPED_STORAGE_H_
#define TINE_CORE_MEMORY_INTERNAL_MAPPED_STORAGE_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Maps all of `file`, after checking that it has the seals that `kind`
// promises. `kind` is kShared, kFrozen, kFile or kCopyOnWrite.
absl::StatusOr<StoragePtr> MapStorage(HandleKind kind, DescriptorPtr file);

// Makes a memory file of `size` bytes (not 0), has `fill` write them, and seals
// the file so that no process can write it again.
absl::StatusOr<DescriptorPtr> CreateSealedFile(
    size_t size, absl::FunctionRef<absl::Status(std::byte*)> fill);

// The shared storage that holds all of [data, data + size), or null. With it, a
// shared tensor that was handed to another library and back is still shared.
StoragePtr FindSharedStorage(const std::byte* data, size_t size);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_MAPPED_STORAGE_H_
