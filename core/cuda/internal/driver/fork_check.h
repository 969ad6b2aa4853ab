// Whether CUDA has started, and whether a fork has spoiled it. Needs no toolkit
// and loads nothing.

#ifndef TINE_CORE_CUDA_INTERNAL_DRIVER_FORK_CHECK_H_
#define TINE_CORE_CUDA_INTERNAL_DRIVER_FORK_CHECK_H_

#include "absl/status/status.h"

namespace tine::internal {

// Whether some library has started CUDA in this very process. Call it before a
// fork: a spoiled child's driver answers like one that never started, so the
// child can only inherit the answer.
bool CudaIsLive();

// Whether CUDA had started in a process that this one was forked from.
bool InBadFork();

// What every CUDA entry returns there.
absl::Status BadForkError();

// OK if a child forked now could use CUDA. `need` completes "The child ...".
absl::Status CheckForkKeepsCuda(const char* need);

// For the gate, which knows first-hand.
void SetCudaIsLive(bool live);
void SetInBadFork();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_DRIVER_FORK_CHECK_H_
