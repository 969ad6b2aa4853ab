// Tracks whether CUDA has started, and in which process. CUDA cannot be used in
// a "bad fork": a process that was forked after CUDA had started in its parent.
// Needs no toolkit and loads no library.

#ifndef TINE_CORE_CUDA_INTERNAL_DRIVER_FORK_CHECK_H_
#define TINE_CORE_CUDA_INTERNAL_DRIVER_FORK_CHECK_H_

#include "absl/status/status.h"

namespace tine::internal {

// Whether some library has started CUDA in this very process. Call it before a
// fork, so that the child inherits the answer: in a bad fork, the driver
// answers as if it had never started.
bool CudaIsLive();

// Whether CUDA had started in a process that this one was forked from.
bool InBadFork();

// The error that tine's CUDA functions return in a bad fork.
absl::Status BadForkError();

// OK if a child forked now could use CUDA. In the error, `need` completes the
// sentence "The child ...".
absl::Status CheckForkKeepsCuda(const char* need);

// StartDriver calls these to record what it has learned from cuInit.
void SetCudaIsLive(bool live);
void SetInBadFork();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_DRIVER_FORK_CHECK_H_
