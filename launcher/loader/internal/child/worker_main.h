// The setup function and the task of a loader's worker.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CHILD_WORKER_MAIN_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CHILD_WORKER_MAIN_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

// The parent lists the latest runs that it abandoned in a shared tensor of this
// many numbers, so that a worker can drop a batch of theirs between samples.
inline constexpr int64_t kAbandonedRuns = 16;

// The element of that tensor which equals `run` once the run is abandoned.
inline std::atomic_ref<uint64_t> AbandonedRunSlot(const Tensor& abandoned,
                                                  uint64_t run) {
  return std::atomic_ref(
      static_cast<uint64_t*>(abandoned.raw_data())[run % kAbandonedRuns]);
}

// The memory that one worker's buffers take: those it may fill ahead, the
// caller's, and one to spare, each rounded up by as much as a quarter.
inline size_t WorkerBufferBytes(size_t batch_bytes, int prefetch) {
  return (batch_bytes + batch_bytes / 4) * (prefetch + 2);
}

// The Thunk that sets a worker up. Its arguments are the tensor of abandoned
// runs, LoaderOptions::prefetch and the dataset, which `reader`, a
// Source::Reader, decodes.
absl::Status SetUpLoaderWorker(uintptr_t reader, Invocation& invocation);

// The Thunk that answers one BatchRequest.
absl::Status MakeBatch(uintptr_t unused, Invocation& invocation);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CHILD_WORKER_MAIN_H_
