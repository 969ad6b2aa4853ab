#include "tine/launcher/group/internal/presence.h"

#include <linux/futex.h>

#include <atomic>
#include <cerrno>

#include "tine/launcher/group/internal/robust_mutex.h"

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
  return InitRobustMutex(mutex_, PTHREAD_MUTEX_DEFAULT) == 0;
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
