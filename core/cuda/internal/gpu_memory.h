// What tensors need of GPU memory: allocating, importing, copying and pinning.
// Needs no CUDA header. Every call is thread-safe, starts CUDA, and works on
// the calling thread's current stream.

#ifndef TINE_CORE_CUDA_INTERNAL_GPU_MEMORY_H_
#define TINE_CORE_CUDA_INTERNAL_GPU_MEMORY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// Allocates at least `size` uninitialized bytes.
absl::StatusOr<StoragePtr> AllocateOnGpu(int device, size_t size);

// A storage over the user's GPU memory, which `owner` must keep valid. If the
// range lies in one of tine's own storages, returns that storage instead.
absl::StatusOr<StoragePtr> WrapGpuMemory(int device, std::byte* data,
                                         size_t size, bool writable,
                                         std::shared_ptr<const void> owner);

// Says that another library may queue work on `storage`, on streams that tine
// does not know. If tine allocated it, it is then not reused before the GPU has
// finished all work that was queued by the time that the storage is dropped.
void NoteForeignUse(const Storage& storage);

// Opens a kCuda handle. Blocks until the GPU work that the sender had queued is
// done.
absl::StatusOr<StoragePtr> ImportGpuStorage(const Handle& handle);

// An address within a GPU storage.
struct GpuPointer {
  const Storage& storage;
  std::byte* address;
};

// Copies between the host and a GPU, and blocks until the copy is done.
absl::Status CopyToGpu(GpuPointer to, const void* from, size_t size);
absl::Status CopyFromGpu(void* to, GpuPointer from, size_t size);

// One dimension of a strided copy. Steps are in bytes.
struct CopyLoop {
  int64_t count;
  int64_t to_step;
  int64_t from_step;
};

// Queues a strided copy on one GPU, and does not wait for it. `loops` is
// outermost first, and not empty.
absl::Status CopyWithinGpu(GpuPointer to, GpuPointer from,
                           absl::Span<const CopyLoop> loops,
                           size_t element_size);
// Queues the zeroing of `size` bytes, and does not wait for it.
absl::Status ZeroOnGpu(GpuPointer to, size_t size);

// Whether there is a GPU to pin memory for. It fails only in a process that was
// forked after CUDA had started.
absl::StatusOr<bool> CanPin();
// Page-locks a shared, writable mapping until it is unmapped. Does nothing if
// the mapping is pinned already.
absl::Status PinMapping(const Mapping& mapping);

// A cudaIpcMemHandle ("legacy IPC") with its GPU's UUID, for cuda_ipc.h. It
// carries no lease, so the user must keep the memory alive.
struct LegacyHandle {
  std::array<uint8_t, 16> gpu = {};
  std::array<uint8_t, 64> memory = {};
  // The bytes from the start of the allocation to the exported address.
  uint64_t offset = 0;
};
// Like AllocateOnGpu, but in an allocation of its own that ExportLegacy
// accepts.
absl::StatusOr<StoragePtr> AllocateLegacy(int device, size_t size);
// Makes a handle for `pointer`, and blocks until the current stream's work is
// done.
absl::StatusOr<LegacyHandle> ExportLegacy(GpuPointer pointer);
// Maps the whole allocation that `handle` names. The caller applies its offset.
absl::StatusOr<StoragePtr> OpenLegacy(const LegacyHandle& handle,
                                      bool writable);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_GPU_MEMORY_H_
