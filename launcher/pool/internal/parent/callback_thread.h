// The thread "tine-callbacks", which runs futures' callbacks without the
// reactor's lock. It is a thread of its own so that a callback that blocks
// holds up no timeout or result.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "tine/launcher/pool/internal/parent/task.h"

namespace tine::internal {

// Starts the thread, if it is not running. Needs the reactor's lock.
absl::Status StartCallbackThread();

// Has the thread, which must be running, call `callback` with the result of a
// task that is done, and then call `after` under the reactor's lock. Needs that
// lock.
void ScheduleCallback(TaskPtr task, TaskCallback callback,
                      absl::AnyInvocable<void()> after);

// Whether the calling thread is inside a future's callback.
bool InTaskCallback();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_
