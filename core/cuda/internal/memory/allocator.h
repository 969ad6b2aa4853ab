// tine's allocator of GPU memory. It cuts blocks from segments, each of which
// is one allocation of the driver and one Loan. So a model of thousands of
// tensors is sent with a few descriptors and mappings. Its main function,
// AllocateOnGpu, is declared in gpu_memory.h, which needs no CUDA header.

#ifndef TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_
#define TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_

namespace tine::internal {

// Frees every segment that no tensor in any process uses, and unmaps the memory
// of other processes that no tensor here uses. Thread-safe.
void ReleaseIdleGpuMemory();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_
