// The one place where a parent waits for its children: an epoll loop with
// timers, and the one lock on all that the parent knows of its children.
//
// To drive the reactor is to sleep in epoll and run the handlers. A caller that
// blocks drives it, so that a reply wakes that caller directly. A background
// thread drives it at other times, but is started only for work that must go on
// with no caller waiting.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_REACTOR_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_REACTOR_H_

#include <pthread.h>
#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

// Every method but Get and Acquire needs the lock. Handlers run under it, on
// whichever thread is driving, so they must not block or run a user's code. A
// handler that throws std::bad_alloc is run again later, and a watch's handler
// may be run when its descriptor is not ready.
class Reactor {
 public:
  // A lambda that captures `this` and at most one more word, so that storing or
  // copying it allocates nothing and cannot fail.
  class Handler {
   public:
    Handler() = default;
    template <typename Lambda>
    // NOLINTNEXTLINE(google-explicit-constructor)
    Handler(Lambda lambda) : call_(lambda) {
      static_assert(sizeof lambda <= 2 * sizeof(void*) &&
                        std::is_trivially_copyable_v<Lambda>,
                    "Keep the handler's state in the object that owns it");
    }
    void operator()() const { call_(); }

   private:
    std::function<void()> call_;
  };

  // The reactor's lock, held. Unlike a plain std::unique_lock, it records which
  // thread holds it, for AssertHeld, and puts off that thread's cancellation.
  class Lock {
   public:
    explicit Lock(std::mutex& mutex) : held_(mutex, std::defer_lock) { lock(); }
    Lock(Lock&&) noexcept = default;
    ~Lock() {
      if (held_) unlock();
    }

    void lock();
    void unlock();
    // For waiting on a condition variable.
    std::unique_lock<std::mutex>& native() { return held_; }

   private:
    friend class Reactor;
    std::unique_lock<std::mutex> held_;
    // The thread's own setting, which applies while it does not hold the lock.
    int cancel_state_ = PTHREAD_CANCEL_ENABLE;
  };

  // Calls a handler whenever a descriptor is readable, until Reset. The handler
  // may reset its own watch.
  class Watch {
   public:
    Watch() = default;
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { Reset(); }

    absl::Status Start(DescriptorPtr descriptor, Handler on_ready);
    // Sets whether the handler is also called when the descriptor is writable.
    void SetWantsWrite(bool wants);
    void Reset();

   private:
    DescriptorPtr descriptor_;
    uint64_t id_ = 0;
    bool wants_write_ = false;
  };

  // Calls a handler once, unless it is cancelled or set again first. Only its
  // constructor allocates.
  class Timer {
   public:
    Timer();
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { Cancel(); }

    void Set(Deadline when, Handler on_time);
    void Cancel();
    // kNever if the timer is not set.
    Deadline when() const { return key_.first; }

   private:
    friend class Reactor;
    // The time, and a number that grows with each Set.
    using Key = std::pair<Deadline, uint64_t>;
    using Table = std::map<Key, Timer*>;

    Key key_ = {kNever, 0};
    Handler on_time_;
    // The timer's entry in the reactor's table, kept here while it is not set.
    Table::node_type entry_;
    bool firing_ = false;
  };

  static Reactor& Get() { return PerProcess<Reactor>(); }
  static Lock Acquire() { return Lock(Get().mutex_); }

  // Begins each function that needs the lock. In a debug build, and in tine's
  // own, it aborts unless this thread holds the lock; so does taking it twice.
  static void AssertHeld();

  // Makes the reactor's epoll instance, if it has none or the program has
  // closed it. Watch::Start calls this.
  absl::Status Open();

  // Handles events until `done` is true, or returns false at `deadline`. Looks
  // for events at least once, unless `done` is true already. Releases `lock`
  // while it sleeps. A thread can be cancelled while it sleeps here; it then
  // unwinds with the lock held.
  //
  // Other threads call `done` too, so it must not depend on which thread asks.
  bool RunUntil(Lock& lock, absl::FunctionRef<bool()> done, Deadline deadline);

  // Wakes those threads in RunUntil whose conditions hold. Call it after a
  // change of state that was made outside a handler.
  void Notify();

  // Keeps `slow_to_free` until some thread next calls Lock::unlock, if memory
  // allows.
  void FreeOutsideLock(std::shared_ptr<const void> slow_to_free);

  // Starts the thread "tine-reactor", if it is not running.
  absl::Status StartBackgroundThread();

  // Runs the timers that are set for `now` or before, but not those that they
  // set. Tests pass a later time, so as not to wait for it.
  void FireTimers(Deadline now);

 private:
  class Waiter;

  // Sleeps until the waiter is woken, or returns false at `deadline`.
  bool WaitForDriver(Lock& lock, Waiter& waiter, Deadline deadline);
  void HandleEvents(Lock& lock, int timeout_ms);
  void Fire(Timer& timer);
  // Has each watch learn that the program closed its descriptor.
  void RunEveryHandler();
  void RunHandler(uint64_t id);
  void Recover(int timeout_ms);
  void ArmTimer();
  void SetBackgroundListening(bool listening);
  void RunBackground(const DescriptorPtr& epoll);

  std::mutex mutex_;
  DescriptorPtr epoll_;
  // An eventfd by which Notify wakes the driver, and a timerfd for `timers_`.
  DescriptorPtr interrupt_;
  DescriptorPtr clock_;
  // Stands for all of tine's descriptors; see core/os/internal/witness.h.
  DescriptorPtr witness_;
  uint64_t next_id_ = 2;  // 0 and 1 are `interrupt_` and `clock_`.
  std::unordered_map<uint64_t, Handler> handlers_;
  Timer::Table timers_;
  // The timer whose handler is running, until that sets or destroys it.
  Timer* firing_ = nullptr;
  Deadline armed_for_ = kNever;
  Timer after_loss_;

  // The callers in RunUntil, newest first. One at a time drives, and each of
  // the others sleeps on a condition variable of its own.
  Waiter* waiters_ = nullptr;
  Waiter* driver_ = nullptr;
  bool sleeping_ = false;

  std::vector<std::shared_ptr<const void>> to_free_;

  // The background thread sleeps in an epoll of its own, which holds `epoll_`
  // and ignores it while a caller drives.
  DescriptorPtr background_epoll_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_REACTOR_H_
