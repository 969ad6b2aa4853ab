#include "tine/launcher/group/semaphore.h"

#include <sys/types.h>

#include <algorithm>
#include <chrono>
#include <new>
#include <optional>
#include <set>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/group/internal/lost_peer.h"
#include "tine/launcher/group/internal/permits.h"
#include "tine/launcher/group/internal/shared_block.h"
#include "tine/launcher/internal/transport/futex.h"

namespace tine {
namespace {

using internal::Clock;
using internal::Permits;

// Nothing wakes a waiter when a holder dies. Also, a release wakes only one
// waiter, who may then be stopped or killed.
constexpr std::chrono::milliseconds kLongestSleep(250);

absl::Status CheckUsable(const Permits* permits) {
  return internal::CheckUsable(permits ? &permits->block() : nullptr);
}

absl::Status CheckCount(int count) {
  if (count >= 1 && count <= kMaxSemaphoreCount) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("A semaphore has from 1 to ",
                                                 kMaxSemaphoreCount,
                                                 " permits, not ", count));
}

void WakeAllWaiters(Permits::Waiting& waiting) {
  ++waiting.news;
  internal::WakeAll(waiting.news);
}

// A check costs a system call for each holder, so of the waiters that wake with
// no news, only one makes it.
bool TakeTurnToCheck(Permits::Waiting& waiting) {
  const int64_t now = Clock::now().time_since_epoch() / kLongestSleep;
  return waiting.last_check.exchange(now) != now;
}

absl::Status CheckHoldersLive(const Permits& permits) {
  const std::set<pid_t> dead = permits.FindDeadHolders();
  if (dead.empty()) return absl::OkStatus();
  WakeAllWaiters(permits.waiting());
  return internal::LostPeerError(
      absl::StrCat("Process ", absl::StrJoin(dead, " and process "),
                   " died holding a permit of the semaphore. Repair what was "
                   "in use, and call Recover"));
}

}  // namespace

SemaphorePermit& SemaphorePermit::operator=(SemaphorePermit&& other) noexcept {
  SemaphorePermit taken(std::move(other));
  std::swap(permits_, taken.permits_);
  std::swap(index_, taken.index_);
  return *this;
}

SemaphorePermit::~SemaphorePermit() {
  // A copy in a forked child holds nothing.
  if (permits_ == nullptr || permits_->block().file->get() < 0) return;
  permits_->Release(index_);
  ++permits_->waiting().news;
  internal::WakeOne(permits_->waiting().news);
}

absl::StatusOr<SemaphorePermit> Semaphore::Acquire(
    absl::Duration timeout) const {
  return Take(timeout, /*recover=*/false);
}

absl::StatusOr<SemaphorePermit> Semaphore::Recover(
    absl::Duration timeout) const {
  return Take(timeout, /*recover=*/true);
}

absl::StatusOr<SemaphorePermit> Semaphore::Take(absl::Duration timeout,
                                                bool recover) const try {
  TINE_RETURN_IF_ERROR(CheckUsable(permits_.get()));
  const internal::Deadline deadline = internal::DeadlineAfter(timeout);
  Permits::Waiting& waiting = permits_->waiting();
  uint32_t last_news = waiting.news - 1;
  while (true) {
    const uint32_t news = waiting.news;
    const bool is_last_try = Clock::now() >= deadline;
    const bool has_news = std::exchange(last_news, news) != news;
    if (!recover && (has_news || is_last_try || TakeTurnToCheck(waiting))) {
      TINE_RETURN_IF_ERROR(CheckHoldersLive(*permits_));
    }
    TINE_ASSIGN_OR_RETURN(const std::optional<uint32_t> index,
                          permits_->TryTake(/*from_the_dead=*/recover));
    if (index) {
      // Only now, so that no other caller can take them all first.
      if (recover) {
        permits_->FreeThoseOfDeadHolders();
        WakeAllWaiters(waiting);
      }
      return SemaphorePermit(permits_, *index);
    }
    if (is_last_try) {
      return internal::TimeoutError("The semaphore still has no free permit",
                                    timeout);
    }
    internal::SleepWhile(waiting.news, news,
                         std::min(deadline, Clock::now() + kLongestSleep));
  }
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<Semaphore::State> Semaphore::TineGetState() const {
  if (permits_ == nullptr) return State();
  TINE_RETURN_IF_ERROR(CheckUsable(permits_.get()));
  return State(permits_->block().file, permits_->count());
}

absl::StatusOr<Semaphore> Semaphore::TineFromState(State state) {
  Semaphore semaphore;
  if (state.first == nullptr) return semaphore;
  TINE_RETURN_IF_ERROR(CheckCount(state.second));
  TINE_ASSIGN_OR_RETURN(semaphore.permits_,
                        Permits::Open(std::move(state.first), state.second));
  return semaphore;
}

absl::StatusOr<Semaphore> MakeSemaphore(int count) try {
  TINE_RETURN_IF_ERROR(CheckCount(count));
  Semaphore semaphore;
  TINE_ASSIGN_OR_RETURN(semaphore.permits_, Permits::Create(count));
  return semaphore;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
