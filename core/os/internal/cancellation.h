// Says where pthread_cancel may unwind a thread that is inside tine.

#ifndef TINE_CORE_OS_INTERNAL_CANCELLATION_H_
#define TINE_CORE_OS_INTERNAL_CANCELLATION_H_

#include <pthread.h>

namespace tine::internal {

// Puts off this thread's cancellation while it lives. Many system calls, even
// close, act on a cancellation; that aborts the program in a destructor, and
// elsewhere could leave shared state half changed. It makes no system call.
class DeferCancellation {
 public:
  DeferCancellation() {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_);
  }
  DeferCancellation(const DeferCancellation&) = delete;
  DeferCancellation& operator=(const DeferCancellation&) = delete;
  ~DeferCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_CANCELLATION_H_
