// The receiving side of shared GPU memory (see loan.h). Its main function,
// ImportGpuStorage, is declared in gpu_memory.h, which needs no CUDA header.
// Everything here is thread-safe.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_

#include <cstdint>
#include <memory>

namespace tine::internal {

// Keeps the loan with that id in use while the result lives, which the caller
// must be doing in some other way now. Null unless this process has the loan
// mapped. Neither this nor dropping the result calls the driver.
std::shared_ptr<const void> HoldMappedLoan(uint64_t id);

// Unmaps the GPU memory of other processes that no tensor here uses, and that
// was kept mapped in case it is sent again.
void ReleaseKeptImports();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_BORROWING_H_
