// Lets ReleaseIdleMemory reach memory that a higher layer keeps.

#ifndef TINE_CORE_MEMORY_INTERNAL_IDLE_HOOK_H_
#define TINE_CORE_MEMORY_INTERNAL_IDLE_HOOK_H_

#include <atomic>

namespace tine::internal {

// If set, ReleaseIdleMemory calls it with no lock held. It may block briefly,
// and throw std::bad_alloc.
inline constinit std::atomic<void (*)()> release_idle_hook{nullptr};

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_IDLE_HOOK_H_
