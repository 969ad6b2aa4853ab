// The setup function and the task of a loader's worker.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CHILD_WORKER_MAIN_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CHILD_WORKER_MAIN_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

// The memory that one worker's buffers take: those it may fill ahead, the
// caller's, and one to spare, each rounded up by as much as a quarter.
inline size_t WorkerBufferBytes(size_t batch_bytes, int prefetch) {
  return (batch_bytes + batch_bytes / 4) * (prefetch + 2);
}

// The Thunk that sets a worker up. Its arguments are the Controls,
// LoaderOptions::prefetch and the dataset as a PackedValue, which `reader`, a
// Source::Reader, decodes.
absl::Status SetUpLoaderWorker(uintptr_t reader, Invocation& invocation);

// The Thunk that answers one BatchRequest.
absl::Status MakeBatch(uintptr_t unused, Invocation& invocation);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CHILD_WORKER_MAIN_H_
