// tine's allocator of GPU memory. It cuts blocks from segments, each of which
// is one allocation of the driver and one Loan. So a model of thousands of
// tensors is sent with a few descriptors and mappings. Its main function,
// AllocateOnGpu, is declared in gpu_memory.h, which needs no CUDA header.

#ifndef TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_
#define TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// A storage that is one cuMemAlloc of exactly `size` bytes, and no segment.
absl::StatusOr<StoragePtr> AllocateExactly(const Gpu& gpu, size_t size);

// Frees every segment that no tensor in any process uses, and unmaps the memory
// of other processes that no tensor here uses. Waits up to a second for other
// processes to unmap what it frees. Thread-safe.
void ReleaseIdleGpuMemory();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_
