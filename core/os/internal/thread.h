// Starts tine's own background ("service") threads, and tells them apart from
// the program's threads.

#ifndef TINE_CORE_OS_INTERNAL_THREAD_H_
#define TINE_CORE_OS_INTERNAL_THREAD_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace tine::internal {

// Starts a detached thread that lives as long as the process and takes no
// signals. The object that starts it must be PerProcess, so that a forked
// child, which has none of its parent's threads, starts its own.
absl::Status StartServiceThread(const char* name,
                                absl::AnyInvocable<void()> body);

// How many of this process's threads are neither the caller nor service
// threads, and so would be missing in a forked child. 0 if /proc cannot tell.
int ForeignThreadCount();

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_THREAD_H_
