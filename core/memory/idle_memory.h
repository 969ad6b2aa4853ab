// Large private tensors travel in shared buffers that tine keeps for reuse,
// since a fresh one costs over ten times as much. These bound what it keeps.

#ifndef TINE_CORE_MEMORY_IDLE_MEMORY_H_
#define TINE_CORE_MEMORY_IDLE_MEMORY_H_

#include <cstddef>

namespace tine {

inline constexpr size_t kDefaultIdleMemoryLimit = size_t{256} << 20;

// Sets the most bytes that this process keeps for sending, and again for
// receiving. 0 turns reuse off. Children launched later get the same limit.
// While it is the default, loaders and pools of over eight workers keep more
// than the default. Thread-safe.
void SetIdleMemoryLimit(size_t bytes);
size_t IdleMemoryLimit();

// Lets go of all kept buffers now, and has idle workers unmap the shared
// tensors that they keep, for which it waits up to a second. Tensors in use are
// not affected. Thread-safe.
void ReleaseIdleMemory();

}  // namespace tine

#endif  // TINE_CORE_MEMORY_IDLE_MEMORY_H_
