// A pthread mutex in shared memory, which the kernel releases if its holder
// dies.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_ROBUST_MUTEX_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_ROBUST_MUTEX_H_

#include <pthread.h>

namespace tine::internal {

// `type` is as for pthread_mutexattr_settype. Returns 0 or an errno.
inline int InitRobustMutex(pthread_mutex_t& mutex, int type) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  int error = pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  if (error == 0) {
    error = pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  }
  if (error == 0) error = pthread_mutexattr_settype(&attributes, type);
  if (error == 0) error = pthread_mutex_init(&mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  return error;
}

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_ROBUST_MUTEX_H_
