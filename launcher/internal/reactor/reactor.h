// The one place where the launcher waits, and the one lock on its state.
//
// A caller that blocks drives the reactor itself, so that a reply wakes that
// caller directly. A background thread drives it at other times, but is started
// only for work that must go on with no caller waiting.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_REACTOR_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_REACTOR_H_

#include <sys/epoll.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

// Every method but Get and Acquire needs the lock, and handlers run under it.
class Reactor {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // Calls a handler while a descriptor is ready, until it is reset. A handler
  // may reset its own watch.
  class Watch {
   public:
    Watch() = default;
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { Reset(); }

    absl::Status Start(DescriptorPtr descriptor,
                       absl::AnyInvocable<void()> on_ready);
    // Whether room to write counts as ready too.
    void SetWantsWrite(bool wants);
    void Reset();

   private:
    DescriptorPtr descriptor_;
    uint64_t id_ = 0;
    bool wants_write_ = false;
  };

  // Calls a handler once, unless it is cancelled or set again first.
  class Timer {
   public:
    Timer() = default;
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { Cancel(); }

    void Set(Deadline when, absl::AnyInvocable<void()> on_time);
    void Cancel();
    Deadline when() const { return key_.first; }

   private:
    friend class Reactor;
    std::pair<Deadline, uint64_t> key_ = {kNever, 0};
    absl::AnyInvocable<void()> on_time_;
  };

  static Reactor& Get() { return PerProcess<Reactor>(); }
  static Lock Acquire() { return Lock(Get().mutex_); }

  // Makes the reactor's own descriptors, if it has none. Watches do so too.
  absl::Status Open();

  // Handles events until `done` is true, or returns false at `deadline`. Looks
  // for events at least once, unless `done` is true already. Until
  // `awake_until` it looks without sleeping.
  bool RunUntil(Lock& lock, absl::FunctionRef<bool()> done, Deadline deadline,
                Deadline awake_until = {});

  // Has waiters test their conditions. Needed only outside a handler.
  void Notify();

  absl::Status StartBackgroundThread();

 private:
  void Turn(Lock& lock, int timeout_ms);
  void FireTimers();
  void ArmTimer();
  void SetBackgroundListening(bool listening);
  [[noreturn]] void RunBackground();

  std::mutex mutex_;
  DescriptorPtr epoll_;
  DescriptorPtr interrupt_;
  DescriptorPtr clock_;
  uint64_t next_id_ = 2;  // 0 and 1 are `interrupt_` and `clock_`.
  std::unordered_map<uint64_t, std::shared_ptr<absl::AnyInvocable<void()>>>
      handlers_;
  std::map<std::pair<Deadline, uint64_t>, Timer*> timers_;
  Deadline armed_for_ = kNever;

  // One caller at a time sleeps in epoll; the others wait for its turns.
  bool driven_ = false;
  bool sleeping_ = false;
  std::condition_variable turned_;

  // The background thread sleeps in an epoll of its own, which holds `epoll_`
  // and ignores it while a caller drives.
  DescriptorPtr background_epoll_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_REACTOR_H_
