#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "tine/launcher/pool/internal/parent/task.h"

namespace tine::internal {

// Callbacks have a thread of their own, so that one that blocks holds up no
// timeout or result. Both of these need the reactor's lock.
absl::Status StartCallbackThread();

// Has that thread, which must be running, call `callback` with the result of a
// task that is done, and then `after` under the lock.
void ScheduleCallback(TaskPtr task, TaskCallback callback,
                      absl::AnyInvocable<void()> after);

// Whether the caller is such a callback.
bool InTaskCallback();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_CALLBACK_THREAD_H_
