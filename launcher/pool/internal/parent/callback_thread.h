// The thread "tine-callbacks", which runs futures' callbacks without the
// reactor's lock. It is a thread of its own so that a callback that blocks
// holds up no timeout or result.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_

#include "absl/status/status.h"
#include "tine/launcher/pool/internal/parent/task.h"

namespace tine::internal {

// Starts the thread, if it is not running. Needs the reactor's lock.
absl::Status StartCallbackThread();

// Hands the callbacks of a task that is done to that thread. It allocates
// nothing.
void ScheduleCallbacks(const TaskPtr& task);

// Whether the calling thread is inside a future's callback.
bool InTaskCallback();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_
