#include "tine/launcher/pool/internal/parent/callback_thread.h"

#include <condition_variable>
#include <optional>
#include <utility>

#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/thread.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {
namespace {

struct Jobs {
  bool thread_started = false;
  CallbackJobs waiting;
  std::condition_variable arrived;
};

// With its origin, since a child that a callback forks is not that callback.
constinit thread_local std::optional<Origin> running_callback;

// Takes `job` by value, so that what it holds is destroyed without the lock.
void Run(CallbackJob job, const HeldResult::Shared& result) {
  running_callback.emplace();
  job.callback([&](const ValueReader* read) {
    return HeldResult::Decode(result, read);
  });
  // Its captures may be handles, or refer to what a closing caller owns.
  job.callback = nullptr;
  running_callback.reset();
  const Reactor::Lock lock = Reactor::Acquire();
  if (job.after) job.after();
  Reactor::Get().Notify();
}

[[noreturn]] void RunCallbacks() {
  Jobs& jobs = PerProcess<Jobs>();
  while (true) {
    Reactor::Lock lock = Reactor::Acquire();
    jobs.arrived.wait(lock.native(), [&] { return !jobs.waiting.empty(); });
    CallbackJob job = std::move(jobs.waiting.front());
    jobs.waiting.pop_front();
    const HeldResult::Shared result = job.task->result.Take();
    lock.unlock();
    Run(std::move(job), result);
  }
}

}  // namespace

absl::Status StartCallbackThread() {
  Reactor::AssertHeld();
  Jobs& jobs = PerProcess<Jobs>();
  if (jobs.thread_started) return absl::OkStatus();
  TINE_RETURN_IF_ERROR(StartServiceThread("tine-callbacks", &RunCallbacks));
  jobs.thread_started = true;
  return absl::OkStatus();
}

void ScheduleCallbacks(const TaskPtr& task) {
  Reactor::AssertHeld();
  Jobs& jobs = PerProcess<Jobs>();
  for (CallbackJob& job : task->callbacks) job.task = task;
  jobs.waiting.splice(jobs.waiting.end(), task->callbacks);
  jobs.arrived.notify_one();
}

bool InTaskCallback() {
  return running_callback && !running_callback->inherited();
}

}  // namespace tine::internal
