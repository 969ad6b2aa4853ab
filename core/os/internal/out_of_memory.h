// Turns std::bad_alloc into a status, so that it fails one operation.

#ifndef TINE_CORE_OS_INTERNAL_OUT_OF_MEMORY_H_
#define TINE_CORE_OS_INTERNAL_OUT_OF_MEMORY_H_

#include <cstdint>
#include <new>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"

namespace tine::internal {

// A kResourceExhausted that was made in advance, so this allocates nothing.
absl::Status OutOfMemoryError();

// Has that error, and others for a lack of memory, name the process's
// memory_limit. Call it before the user's code runs in a child.
void NameMemoryLimitInErrors(uint64_t bytes);
// The sentences that they then end with, and otherwise "".
std::string_view MemoryLimitRemedy();

// Calls `run`, which returns void, a Status or a StatusOr. Gives its result, OK
// for void, or OutOfMemoryError() if it throws std::bad_alloc.
template <typename Run>
auto CatchOutOfMemory(const Run& run)
    -> std::conditional_t<std::is_void_v<decltype(run())>, absl::Status,
                          decltype(run())> {
  try {
    if constexpr (std::is_void_v<decltype(run())>) {
      run();
      return absl::OkStatus();
    } else {
      return run();
    }
  } catch (const std::bad_alloc&) {
    return OutOfMemoryError();
  }
}

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_OUT_OF_MEMORY_H_
