// The receiving side of shared GPU memory; see loan.h. ImportGpuStorage, in
// gpu_memory.h, is the way in.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_

namespace tine::internal {

// Unmaps the memory of other processes that is kept only in case it comes
// again. Thread-safe.
void ReleaseKeptImports();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_
