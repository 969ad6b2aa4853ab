// A forked child runs on the stack of the thread that forked, which may be far
// smaller than the one that spawn or a forkserver would give it.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STACK_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STACK_H_

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace tine::internal {

// Gives the size of a main thread's stack if the calling thread's is smaller,
// and otherwise 0.
size_t StackSizeIfShort();

// Runs `body`, which must not return, on a new stack of `size` bytes. Returns
// only if there is no memory for the stack. The process must have one thread.
void RunOnNewStack(size_t size, absl::FunctionRef<void()> body);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STACK_H_
