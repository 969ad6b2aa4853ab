#include "tine/launcher/internal/reactor/reactor.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iterator>

#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/thread.h"

namespace tine::internal {
namespace {

constexpr uint64_t kInterruptId = 0;
constexpr uint64_t kClockId = 1;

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

absl::StatusOr<DescriptorPtr> MakeEpoll() {
  return Descriptor::Open(OnFork::kClose, "make an epoll instance",
                          [] { return epoll_create1(EPOLL_CLOEXEC); });
}

absl::StatusOr<DescriptorPtr> MakeInterrupt() {
  return Descriptor::Open(OnFork::kClose, "make an eventfd", [] {
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  });
}

absl::Status Control(const DescriptorPtr& epoll, int operation,
                     const DescriptorPtr& watched, uint32_t events,
                     uint64_t id) {
  epoll_event event{.events = events, .data = {.u64 = id}};
  if (epoll_ctl(epoll->get(), operation, watched->get(), &event) == 0) {
    return absl::OkStatus();
  }
  return ErrnoError(errno, "watch a descriptor");
}

void Drain(const DescriptorPtr& counter) {
  eventfd_t ignored;
  eventfd_read(counter->get(), &ignored);
}

}  // namespace

void Reactor::Lock::lock() {
  CheckLock(false, "tine: this thread holds the reactor's lock already\n");
  held_.lock();
  this_thread_holds_lock = true;
}

void Reactor::Lock::unlock() {
  this_thread_holds_lock = false;
  held_.unlock();
}

void Reactor::AssertHeld() {
  CheckLock(true, "tine: this thread does not hold the reactor's lock\n");
}

absl::Status Reactor::Watch::Start(DescriptorPtr descriptor,
                                   absl::AnyInvocable<void()> on_ready) {
  AssertHeld();
  Reset();
  Reactor& reactor = Get();
  TINE_RETURN_IF_ERROR(reactor.Open());
  id_ = reactor.next_id_++;
  TINE_RETURN_IF_ERROR(
      Control(reactor.epoll_, EPOLL_CTL_ADD, descriptor, EPOLLIN, id_));
  descriptor_ = std::move(descriptor);
  reactor.handlers_[id_] =
      std::make_shared<absl::AnyInvocable<void()>>(std::move(on_ready));
  return absl::OkStatus();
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

void Reactor::Timer::Set(Deadline when, absl::AnyInvocable<void()> on_time) {
  AssertHeld();
  Cancel();
  if (when == kNever) return;
  Reactor& reactor = Get();
  key_ = {when, reactor.next_id_++};
  on_time_ = std::move(on_time);
  reactor.timers_[key_] = this;
  reactor.ArmTimer();
}

void Reactor::Timer::Cancel() {
  if (key_.first == kNever) return;
  AssertHeld();
  Get().timers_.erase(key_);
  key_.first = kNever;
  on_time_ = nullptr;
}

absl::Status Reactor::Open() {
  AssertHeld();
  if (epoll_ != nullptr) return absl::OkStatus();
  TINE_ASSIGN_OR_RETURN(DescriptorPtr epoll, MakeEpoll());
  TINE_ASSIGN_OR_RETURN(interrupt_, MakeInterrupt());
  TINE_ASSIGN_OR_RETURN(
      clock_, Descriptor::Open(OnFork::kClose, "make a timer", [] {
        return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
      }));
  TINE_RETURN_IF_ERROR(
      Control(epoll, EPOLL_CTL_ADD, interrupt_, EPOLLIN, kInterruptId));
  TINE_RETURN_IF_ERROR(
      Control(epoll, EPOLL_CTL_ADD, clock_, EPOLLIN, kClockId));
  epoll_ = std::move(epoll);
  return absl::OkStatus();
}

bool Reactor::RunUntil(Lock& lock, absl::FunctionRef<bool()> done,
                       Deadline deadline, Deadline awake_until) {
  AssertHeld();
  if (done()) return true;
  while (driven_) {
    if (deadline == kNever) {
      events_handled_.wait(lock.native());
    } else if (events_handled_.wait_until(lock.native(), deadline) ==
               std::cv_status::timeout) {
      HandleEvents(lock, 0);
      return done();
    }
    if (done()) return true;
  }
  driven_ = true;
  SetBackgroundListening(false);
  bool finished;
  do {
    HandleEvents(lock,
                 Clock::now() < awake_until ? 0 : MillisecondsUntil(deadline));
    finished = done();
  } while (!finished && (deadline == kNever || Clock::now() < deadline));
  driven_ = false;
  SetBackgroundListening(true);
  events_handled_.notify_all();
  return finished;
}

// Only the thread that drives may pass a timeout, and so sleep. Any thread may
// call this with 0, to handle what has already happened.
void Reactor::HandleEvents(Lock& lock, int timeout_ms) {
  epoll_event events[64];
  if (timeout_ms != 0) {
    sleeping_ = true;
    lock.unlock();
  }
  const int count =
      epoll_wait(epoll_->get(), events, std::size(events), timeout_ms);
  if (timeout_ms != 0) {
    lock.lock();
    sleeping_ = false;
  }
  for (int i = 0; i < count; ++i) {
    const uint64_t id = events[i].data.u64;
    if (id == kInterruptId) {
      if (!sleeping_) Drain(interrupt_);
    } else if (id == kClockId) {
      FireTimers();
    } else if (const auto found = handlers_.find(id);
               found != handlers_.end()) {
      // The handler may end its own watch.
      const auto handler = found->second;
      (*handler)();
    }
  }
  if (count > 0) Notify();
}

void Reactor::Notify() {
  AssertHeld();
  events_handled_.notify_all();
  if (sleeping_) eventfd_write(interrupt_->get(), 1);
}

void Reactor::FireTimers() {
  Drain(clock_);
  armed_for_ = kNever;
  const Deadline now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first.first <= now) {
    Timer& timer = *timers_.begin()->second;
    absl::AnyInvocable<void()> on_time = std::move(timer.on_time_);
    timer.Cancel();
    on_time();
  }
  ArmTimer();
}

// A cancelled timer is left armed: one needless wake-up is cheaper than a
// system call for every task that finishes in time.
void Reactor::ArmTimer() {
  if (timers_.empty() || timers_.begin()->first.first >= armed_for_) return;
  armed_for_ = timers_.begin()->first.first;
  const int64_t nanoseconds =
      std::chrono::nanoseconds(armed_for_.time_since_epoch()).count();
  const itimerspec when{.it_interval = {},
                        .it_value = {.tv_sec = nanoseconds / 1'000'000'000,
                                     .tv_nsec = nanoseconds % 1'000'000'000}};
  timerfd_settime(clock_->get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

absl::Status Reactor::StartBackgroundThread() {
  AssertHeld();
  if (background_epoll_ != nullptr) return absl::OkStatus();
  TINE_RETURN_IF_ERROR(Open());
  TINE_ASSIGN_OR_RETURN(DescriptorPtr epoll, MakeEpoll());
  TINE_RETURN_IF_ERROR(
      Control(epoll, EPOLL_CTL_ADD, epoll_, driven_ ? 0U : EPOLLIN, kClockId));
  TINE_RETURN_IF_ERROR(
      StartServiceThread("tine-reactor", [this] { RunBackground(); }));
  background_epoll_ = std::move(epoll);
  return absl::OkStatus();
}

void Reactor::SetBackgroundListening(bool listening) {
  if (background_epoll_ == nullptr) return;
  Control(background_epoll_, EPOLL_CTL_MOD, epoll_, listening ? EPOLLIN : 0U,
          kClockId)
      .IgnoreError();
}

void Reactor::RunBackground() {
  Lock lock(mutex_);
  while (true) {
    if (!driven_) HandleEvents(lock, 0);
    lock.unlock();
    epoll_event event{};
    epoll_wait(background_epoll_->get(), &event, 1, -1);
    lock.lock();
  }
}

}  // namespace tine::internal
