#include "tine/launcher/group/internal/presence.h"

#include <linux/futex.h>

#include <atomic>
#include <cerrno>

namespace tine::internal {

Presence::Hold::Hold(Presence* presence) {
  if (presence == nullptr) return;
  int error = pthread_mutex_trylock(&presence->mutex_);
  if (error == EOWNERDEAD) error = pthread_mutex_consistent(&presence->mutex_);
  if (error == 0) held_ = presence;
}

Presence::Hold::~Hold() {
  if (held_ != nullptr) pthread_mutex_unlock(&held_->mutex_);
}

bool Presence::SetUp() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  const bool ok =
      pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) == 0 &&
      pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) == 0 &&
      pthread_mutex_init(&mutex_, &attributes) == 0;
  pthread_mutexattr_destroy(&attributes);
  return ok;
}

// A robust mutex's futex has its holder's id, which the kernel clears at death.
// To try the lock instead would make the caller a holder, and if it were
// stopped there, a dead thread would seem alive.
bool Presence::held() {
#ifdef __GLIBC__
  return (std::atomic_ref(mutex_.__data.__lock).load() & FUTEX_TID_MASK) != 0;
#else
  return false;
#endif
}

}  // namespace tine::internal
