// ProcessOptions::memory_limit, in a child that runs a function.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_MEMORY_LIMIT_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_MEMORY_LIMIT_H_

#include <cstdint>

#include "absl/status/status.h"

namespace tine::internal {

// Lets this process map `bytes` of private, writable memory beyond what it has
// now. RLIMIT_DATA alone would count what it shares copy-on-write with the
// process that it came from, and so differ between the start methods.
absl::Status LimitFurtherMemory(uint64_t bytes);

// For a worker that maps its setup's tensors in between, which all the workers
// share copy-on-write. The second counts from now again. With no limit, both do
// nothing.
absl::Status LiftMemoryLimit();
absl::Status RestartMemoryLimit();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_MEMORY_LIMIT_H_
