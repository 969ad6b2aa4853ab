// ProcessOptions::memory_limit, in a child that runs a function.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_MEMORY_LIMIT_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_MEMORY_LIMIT_H_

#include <cstdint>

#include "absl/status/status.h"

namespace tine::internal {

// Lets this process map `bytes` of private, writable memory beyond what it has
// now. RLIMIT_DATA alone would count what it shares copy-on-write with the
// process that it came from, and so differ between the start methods.
// kUnimplemented if the system ignores the limit.
absl::Status LimitFurtherMemory(uint64_t bytes);

// A worker maps its setup's tensors between these two calls, since all the
// workers share those copy-on-write and they must not count. RestartMemoryLimit
// allows the limit beyond what is mapped by then. With no limit, both do
// nothing.
absl::Status LiftMemoryLimit();
absl::Status RestartMemoryLimit();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_MEMORY_LIMIT_H_
