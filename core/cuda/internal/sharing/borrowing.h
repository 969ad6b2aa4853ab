// The receiving side of shared GPU memory (see loan.h). Its main function,
// ImportGpuStorage, is declared in gpu_memory.h, which needs no CUDA header.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_

namespace tine::internal {

// Unmaps the GPU memory of other processes that no tensor here uses, and that
// was kept mapped in case it is sent again. Thread-safe.
void ReleaseKeptImports();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_
