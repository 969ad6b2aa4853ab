// Finds the allocation in which another library's pointer lies.

#ifndef TINE_CORE_CUDA_INTERNAL_MEMORY_FOREIGN_REGION_H_
#define TINE_CORE_CUDA_INTERNAL_MEMORY_FOREIGN_REGION_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/sharing/loan.h"

namespace tine::internal {

// The loan of the foreign region that holds [data, data + size). Every range in
// one allocation gets the same loan, and asks the driver nothing while a piece
// with an owner lies there. If the memory cannot be lent, the region's Key says
// why. Thread-safe.
absl::StatusOr<std::shared_ptr<Loan>> FindForeignLoan(const Gpu& gpu,
                                                      const std::byte* data,
                                                      size_t size);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_MEMORY_FOREIGN_REGION_H_
