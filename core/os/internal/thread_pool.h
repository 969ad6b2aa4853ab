// The pool of threads that kernels compute on. The threads start when first
// needed and sleep when idle, and a forked child starts its own.

#ifndef TINE_CORE_OS_INTERNAL_THREAD_POOL_H_
#define TINE_CORE_OS_INTERNAL_THREAD_POOL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tine::internal {

inline constexpr int kMaxComputeThreads = 1024;

// How many threads share a loop, its caller included: TINE_NUM_THREADS, else
// OMP_NUM_THREADS, else AvailableCpuCount(). A value that is not a positive
// number is passed over. Read once in each process, so again after a fork.
int ComputeThreadCount();

// Calls body(begin, end) on ranges that together cover [0, count) once, and
// blocks until all have returned. `grain` is the fewest indices that are worth
// waking a thread for. If no thread can be started the caller does it all.
// Thread-safe, and it nests. `body` must not throw or fork.
void ParallelFor(int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t)> body) noexcept;

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_THREAD_POOL_H_
