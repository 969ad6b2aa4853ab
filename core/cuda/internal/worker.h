// The CUDA calls that the launcher makes in a child process. Needs no CUDA
// header.

#ifndef TINE_CORE_CUDA_INTERNAL_WORKER_H_
#define TINE_CORE_CUDA_INTERNAL_WORKER_H_

#include "absl/status/status.h"

namespace tine::internal {

// Starts CUDA, and makes `device` the current GPU of this thread and the
// default GPU of all other threads.
absl::Status AdoptGpu(int device);

// Waits for the GPU work of every library in this process, on every GPU. After
// an error, the process cannot use CUDA again. Returns at once if CUDA has not
// started.
absl::Status FinishGpuWork();

// Whether another process or an unread message holds GPU memory that would end
// with this process, as memory shared by legacy IPC does.
bool HasBorrowers();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_WORKER_H_
