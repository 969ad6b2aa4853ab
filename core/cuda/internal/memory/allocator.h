// tine's own GPU memory: blocks cut from segments, each of which is one
// allocation of the driver and one loan. So a model of thousands of tensors
// crosses in a few descriptors and mappings. AllocateOnGpu, in gpu_memory.h, is
// the way in.

#ifndef TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_
#define TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_

namespace tine::internal {

// Frees every segment that no tensor in any process uses. Thread-safe.
void ReleaseIdleSegments();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_MEMORY_ALLOCATOR_H_
