#include "tine/launcher/group/mutex.h"

#include <pthread.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <new>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/group/internal/lost_peer.h"
#include "tine/launcher/group/internal/robust_mutex.h"
#include "tine/launcher/group/internal/shared_block.h"

namespace tine {
namespace {

using internal::CheckUsable;
using internal::Clock;
using internal::SharedBlock;

struct Shared {
  // Robust: the kernel frees it when its holder dies.
  pthread_mutex_t mutex;
  // Set for as long as a MutexLock lives, so the next to find it set knows that
  // this process died in the middle.
  pid_t holder;
};

// Returns what pthread_mutex_lock does, or ETIMEDOUT.
int LockBy(pthread_mutex_t& mutex, internal::Deadline deadline) {
  while (true) {
    // In short waits, since this call goes by the date, which can be set.
    // Also, an unlock wakes only one waiter, who may then be stopped or killed.
    const absl::Duration left = absl::FromChrono(deadline - Clock::now());
    const timespec until =
        absl::ToTimespec(absl::Now() + std::min(left, absl::Seconds(1)));
    const int error = pthread_mutex_timedlock(&mutex, &until);
    if (error != ETIMEDOUT || Clock::now() >= deadline) return error;
  }
}

}  // namespace

MutexLock& MutexLock::operator=(MutexLock&& other) noexcept {
  MutexLock taken(std::move(other));
  std::swap(block_, taken.block_);
  return *this;
}

MutexLock::~MutexLock() {
  // A copy in a forked child holds nothing.
  if (block_ == nullptr || block_->file->get() < 0) return;
  Shared& shared = block_->as<Shared>();
  shared.holder = 0;
  pthread_mutex_unlock(&shared.mutex);
}

absl::StatusOr<MutexLock> Mutex::Lock(absl::Duration timeout) const {
  return Take(timeout, /*recover=*/false);
}

absl::StatusOr<MutexLock> Mutex::Recover(absl::Duration timeout) const {
  return Take(timeout, /*recover=*/true);
}

absl::StatusOr<MutexLock> Mutex::Take(absl::Duration timeout,
                                      bool recover) const try {
  TINE_RETURN_IF_ERROR(CheckUsable(block_.get()));
  Shared& shared = block_->as<Shared>();
  const int error = LockBy(shared.mutex, internal::DeadlineAfter(timeout));
  if (error == EOWNERDEAD) {
    pthread_mutex_consistent(&shared.mutex);
  } else if (error == ETIMEDOUT) {
    return internal::TimeoutError("The mutex is still held", timeout);
  } else if (error == EDEADLK) {
    return absl::FailedPreconditionError("This thread holds the mutex already");
  } else if (error != 0) {
    return internal::ErrnoError(error, "lock a mutex");
  }
  if (const pid_t dead = shared.holder; dead != 0 && !recover) {
    pthread_mutex_unlock(&shared.mutex);
    return internal::LostPeerError(absl::StrCat(
        "Process ", dead,
        " died holding the mutex. Call Recover, and repair what it guards"));
  }
  shared.holder = getpid();
  return MutexLock(block_);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<Mutex::State> Mutex::TineGetState() const {
  if (block_ == nullptr) return State();
  TINE_RETURN_IF_ERROR(CheckUsable(block_.get()));
  return block_->file;
}

absl::StatusOr<Mutex> Mutex::TineFromState(State state) {
  Mutex mutex;
  if (state == nullptr) return mutex;
  TINE_ASSIGN_OR_RETURN(mutex.block_,
                        SharedBlock::Open(std::move(state), sizeof(Shared)));
  return mutex;
}

absl::StatusOr<Mutex> MakeMutex() try {
  Mutex mutex;
  TINE_ASSIGN_OR_RETURN(mutex.block_, SharedBlock::Create(sizeof(Shared)));
  const int error = internal::InitRobustMutex(mutex.block_->as<Shared>().mutex,
                                              PTHREAD_MUTEX_ERRORCHECK);
  if (error != 0) return internal::ErrnoError(error, "make a mutex");
  return mutex;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
