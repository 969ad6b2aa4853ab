#include "tine/launcher/internal/reactor/reactor.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <iterator>
#include <new>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/thread.h"
#include "tine/core/os/internal/witness.h"
#include "tine/launcher/internal/transport/socket_io.h"

namespace tine::internal {
namespace {

constexpr uint64_t kInterruptId = 0;
constexpr uint64_t kClockId = 1;

// How long until a timer's handler that ran out of memory is run again.
constexpr absl::Duration kRetryPause = absl::Milliseconds(10);

#if defined(TINE_CHECK_LOCKS) || !defined(NDEBUG)
constexpr bool kChecksLock = true;
#else
constexpr bool kChecksLock = false;
#endif

constinit thread_local bool this_thread_holds_lock = false;

void CheckLock(bool holds, const char* message) {
  if (!kChecksLock || this_thread_holds_lock == holds) return;
  std::fputs(message, stderr);
  std::abort();
}

absl::StatusOr<DescriptorPtr> MakeClock() {
  return Descriptor::Open(OnFork::kClose, "make a timer", [] {
    return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  });
}

absl::StatusOr<DescriptorPtr> MakeWitness() {
  return Descriptor::Open(OnFork::kClose, "make a socket", [] {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  });
}

absl::Status Control(const DescriptorPtr& epoll, int operation,
                     const DescriptorPtr& watched, uint32_t events,
                     uint64_t id) {
  epoll_event event{.events = events, .data = {.u64 = id}};
  if (epoll_ctl(epoll->get(), operation, watched->get(), &event) == 0) {
    return absl::OkStatus();
  }
  return CatchOutOfMemory(
      [error = errno] { return ErrnoError(error, "watch a descriptor"); });
}

timespec ToTimespec(Deadline when) {
  return absl::ToTimespec(absl::FromChrono(when.time_since_epoch()));
}

void Drain(const DescriptorPtr& counter) {
  eventfd_t ignored;
  eventfd_read(counter->get(), &ignored);
}

}  // namespace

void Reactor::Lock::lock() {
  CheckLock(false, "tine: this thread holds the reactor's lock already\n");
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  held_.lock();
  this_thread_holds_lock = true;
}

void Reactor::Lock::unlock() {
  std::vector<std::shared_ptr<const void>> to_free = std::move(Get().to_free_);
  this_thread_holds_lock = false;
  held_.unlock();
  to_free.clear();
  pthread_setcancelstate(cancel_state_, nullptr);
}

// A thread in RunUntil. It is in the reactor's list for as long as it lives.
class Reactor::Waiter {
 public:
  Waiter(Reactor& reactor, absl::FunctionRef<bool()> done)
      : done(done), next(reactor.waiters_), reactor_(reactor) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&woken, &monotonic);
    pthread_condattr_destroy(&monotonic);
    reactor.waiters_ = this;
  }
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  // If no one is left driving, one successor is woken to do so.
  ~Waiter() {
    Waiter** link = &reactor_.waiters_;
    while (*link != this) link = &(*link)->next;
    *link = next;
    pthread_cond_destroy(&woken);
    if (reactor_.driver_ == this) {
      reactor_.driver_ = nullptr;
      reactor_.SetBackgroundListening(true);
    }
    if (reactor_.driver_ == nullptr && reactor_.waiters_ != nullptr) {
      pthread_cond_signal(&reactor_.waiters_->woken);
    }
  }

  const absl::FunctionRef<bool()> done;
  Waiter* next;
  // Not a std::condition_variable, in which a cancelled thread may abort.
  pthread_cond_t woken = {};

 private:
  Reactor& reactor_;
};

void Reactor::AssertHeld() {
  CheckLock(true, "tine: this thread does not hold the reactor's lock\n");
}

absl::Status Reactor::Watch::Start(DescriptorPtr descriptor, Handler on_ready) {
  AssertHeld();
  Reset();
  Reactor& reactor = Get();
  id_ = reactor.next_id_++;
  absl::Status status = CatchOutOfMemory([&] {
    TINE_RETURN_IF_ERROR(reactor.Open());
    reactor.handlers_[id_] = std::move(on_ready);
    return Control(reactor.epoll_, EPOLL_CTL_ADD, descriptor, EPOLLIN, id_);
  });
  if (status.ok()) {
    descriptor_ = std::move(descriptor);
  } else {
    reactor.handlers_.erase(id_);
  }
  return status;
}

void Reactor::Watch::SetWantsWrite(bool wants) {
  AssertHeld();
  if (descriptor_ == nullptr || std::exchange(wants_write_, wants) == wants) {
    return;
  }
  Control(Get().epoll_, EPOLL_CTL_MOD, descriptor_,
          wants ? EPOLLIN | EPOLLOUT : EPOLLIN, id_)
      .IgnoreError();
}

void Reactor::Watch::Reset() {
  if (descriptor_ == nullptr) return;
  AssertHeld();
  // Closing is not enough: a child on its way to exec may hold a copy.
  Control(Get().epoll_, EPOLL_CTL_DEL, descriptor_, 0, id_).IgnoreError();
  descriptor_ = nullptr;
  wants_write_ = false;
  Get().handlers_.erase(id_);
}

Reactor::Timer::Timer() {
  Table table = {{key_, this}};
  entry_ = table.extract(table.begin());
}

void Reactor::Timer::Set(Deadline when, Handler on_time) {
  AssertHeld();
  Cancel();
  if (when == kNever) return;
  Reactor& reactor = Get();
  entry_.key() = key_ = {when, reactor.next_id_++};
  on_time_ = std::move(on_time);
  reactor.timers_.insert(std::move(entry_));
  reactor.ArmTimer();
}

void Reactor::Timer::Cancel() {
  if (std::exchange(firing_, false)) Get().firing_ = nullptr;
  if (key_.first == kNever) return;
  AssertHeld();
  entry_ = Get().timers_.extract(key_);
  key_.first = kNever;
}

absl::Status Reactor::Open() try {
  AssertHeld();
  CheckWitness();
  if (epoll_ != nullptr && epoll_->get() >= 0) return absl::OkStatus();
  TINE_ASSIGN_OR_RETURN(witness_, MakeWitness());
  TINE_ASSIGN_OR_RETURN(DescriptorPtr epoll, MakeEpoll());
  TINE_ASSIGN_OR_RETURN(interrupt_, MakeEventFd(/*readable=*/false));
  TINE_ASSIGN_OR_RETURN(clock_, MakeClock());
  TINE_RETURN_IF_ERROR(
      Control(epoll, EPOLL_CTL_ADD, interrupt_, EPOLLIN, kInterruptId));
  TINE_RETURN_IF_ERROR(
      Control(epoll, EPOLL_CTL_ADD, clock_, EPOLLIN, kClockId));
  SetWitness(*witness_);
  if (std::exchange(epoll_, std::move(epoll)) == nullptr) {
    return absl::OkStatus();
  }
  armed_for_ = kNever;
  after_loss_.Set(Clock::now(), [this] { RunEveryHandler(); });
  return std::exchange(background_epoll_, nullptr) ? StartBackgroundThread()
                                                   : absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void Reactor::RunEveryHandler() {
  std::vector<uint64_t> ids;
  ids.reserve(handlers_.size());
  for (const auto& [id, handler] : handlers_) ids.push_back(id);
  for (const uint64_t id : ids) RunHandler(id);
}

void Reactor::RunHandler(uint64_t id) {
  const auto found = handlers_.find(id);
  if (found == handlers_.end()) return;
  // A copy, since the handler may end its own watch. If it throws, its
  // descriptor stays ready.
  const Handler handler = found->second;
  CatchOutOfMemory(handler).IgnoreError();
}

// Call this when epoll_wait has failed.
void Reactor::Recover(int timeout_ms) {
  const DescriptorPtr failed = epoll_;
  if (Open().ok() && epoll_ != failed) return;
  // With no epoll instance to be had, the reactor polls.
  if (timeout_ms != 0) absl::SleepFor(absl::Milliseconds(1));
  CatchOutOfMemory([this] { RunEveryHandler(); }).IgnoreError();
  FireTimers(Clock::now());
  Notify();
}

bool Reactor::RunUntil(Lock& lock, absl::FunctionRef<bool()> done,
                       Deadline deadline) {
  AssertHeld();
  if (done()) return true;
  if (deadline == kNever || Clock::now() < deadline) {
    Waiter waiter(*this, done);
    while (driver_ != nullptr && WaitForDriver(lock, waiter, deadline)) {
      if (done()) return true;
    }
    if (driver_ == nullptr && !done()) {
      driver_ = &waiter;
      SetBackgroundListening(false);
      do {
        HandleEvents(lock, MillisecondsUntil(deadline));
        if (done()) return true;
      } while (deadline == kNever || Clock::now() < deadline);
      return false;
    }
  }
  if (!done()) HandleEvents(lock, 0);
  return done();
}

bool Reactor::WaitForDriver(Lock& lock, Waiter& waiter, Deadline deadline) {
  pthread_setcancelstate(lock.cancel_state_, nullptr);
  const absl::Cleanup defer_again = [] {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  };
  pthread_mutex_t* mutex = mutex_.native_handle();
  if (deadline == kNever) {
    return pthread_cond_wait(&waiter.woken, mutex) == 0;
  }
  const timespec when = ToTimespec(deadline);
  return pthread_cond_timedwait(&waiter.woken, mutex, &when) == 0;
}

// Only the thread that drives may pass a timeout, and so sleep. Any thread may
// call this with 0, to handle what has already happened.
void Reactor::HandleEvents(Lock& lock, int timeout_ms) {
  epoll_event events[64];
  const auto wait = [&, epoll = epoll_->get()] {
    const int count = epoll_wait(epoll, events, std::size(events), timeout_ms);
    return count < 0 && errno == EINTR ? 0 : count;
  };
  const auto sleep = [&] {
    sleeping_ = true;
    lock.unlock();
    const absl::Cleanup wake = [&] {
      lock.lock();
      sleeping_ = false;
    };
    return wait();
  };
  const int count = timeout_ms == 0 ? wait() : sleep();
  if (count < 0) return Recover(timeout_ms);
  for (int i = 0; i < count; ++i) {
    const uint64_t id = events[i].data.u64;
    if (id == kInterruptId) {
      if (!sleeping_) Drain(interrupt_);
    } else if (id == kClockId) {
      Drain(clock_);
      armed_for_ = kNever;
      FireTimers(Clock::now());
    } else {
      RunHandler(id);
    }
  }
  if (count > 0) Notify();
}

void Reactor::Notify() {
  AssertHeld();
  for (Waiter* waiter = waiters_; waiter != nullptr; waiter = waiter->next) {
    if (waiter != driver_) {
      if (waiter->done()) pthread_cond_signal(&waiter->woken);
    } else if (sleeping_ && waiter->done()) {
      eventfd_write(interrupt_->get(), 1);
    }
  }
}

void Reactor::FreeOutsideLock(std::shared_ptr<const void> slow_to_free) {
  AssertHeld();
  CatchOutOfMemory([&] {
    to_free_.push_back(std::move(slow_to_free));
  }).IgnoreError();
}

void Reactor::FireTimers(Deadline now) {
  AssertHeld();
  const uint64_t first_new = next_id_;
  while (true) {
    const auto next = std::ranges::find_if(timers_, [&](const auto& entry) {
      return entry.first.second < first_new;
    });
    if (next == timers_.end() || next->first.first > now) break;
    Fire(*next->second);
  }
  ArmTimer();
}

void Reactor::Fire(Timer& timer) {
  // A copy, since the handler may set or destroy its own timer.
  const Handler handler = timer.on_time_;
  timer.Cancel();
  timer.firing_ = true;
  firing_ = &timer;
  const bool ran = CatchOutOfMemory(handler).ok();
  if (firing_ == nullptr) return;
  timer.Set(ran ? kNever : DeadlineAfter(kRetryPause), handler);
}

// A cancelled timer is left armed: one needless wake-up is cheaper than a
// system call for every task that finishes in time.
void Reactor::ArmTimer() {
  if (timers_.empty() || timers_.begin()->first.first >= armed_for_) return;
  armed_for_ = timers_.begin()->first.first;
  const itimerspec when{.it_interval = {}, .it_value = ToTimespec(armed_for_)};
  timerfd_settime(clock_->get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

absl::Status Reactor::StartBackgroundThread() try {
  AssertHeld();
  TINE_RETURN_IF_ERROR(Open());
  if (background_epoll_ != nullptr) return absl::OkStatus();
  TINE_ASSIGN_OR_RETURN(DescriptorPtr epoll, MakeEpoll());
  TINE_RETURN_IF_ERROR(
      Control(epoll, EPOLL_CTL_ADD, epoll_, driver_ ? 0U : EPOLLIN, kClockId));
  TINE_RETURN_IF_ERROR(StartServiceThread(
      "tine-reactor", [this, epoll] { RunBackground(epoll); }));
  background_epoll_ = std::move(epoll);
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void Reactor::SetBackgroundListening(bool listening) {
  if (background_epoll_ == nullptr) return;
  Control(background_epoll_, EPOLL_CTL_MOD, epoll_, listening ? EPOLLIN : 0U,
          kClockId)
      .IgnoreError();
}

void Reactor::RunBackground(const DescriptorPtr& epoll) {
  Lock lock(mutex_);
  // Another thread takes over if the program closes `epoll`.
  while (epoll == background_epoll_) {
    if (driver_ == nullptr) HandleEvents(lock, 0);
    const int fd = epoll->get();
    lock.unlock();
    epoll_event event{};
    if (epoll_wait(fd, &event, 1, -1) < 0) absl::SleepFor(kRetryPause);
    lock.lock();
  }
}

}  // namespace tine::internal
