// A background thread that polls for changes in shared GPU memory. Nothing
// notifies a process when another one lets go of its memory or dies, and an
// idle process must still free that memory. The thread polls ten times a
// second, and sleeps while there is nothing to poll.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_POLLER_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_POLLER_H_

namespace tine::internal {

// Has the thread call `poll` again and again until it returns false. If the
// thread cannot start, memory is freed at a later allocation instead. Throws
// nothing. Thread-safe.
//
// `poll` must not synchronize a context: in any capture mode, that breaks a
// graph capture on another thread.
void KeepPolling(bool (*poll)());

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_POLLER_H_
