#include "tine/launcher/batch/internal/run/stop_signals.h"

#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tine/launcher/process/internal/child/stop_state.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/launcher/process/stop.h"

namespace tine::internal::batch {
namespace {

constinit std::atomic<pid_t> handling_process{0};
// The last process to begin a job. Its workers run some of the same loops.
constinit std::atomic<pid_t> job_process{0};
constinit std::atomic<int> running_jobs{0};
constinit std::atomic<bool> any_job_began{false};
constinit std::atomic<int> stop_signal{0};
constinit std::atomic<int64_t> first_signal_ms{0};

int64_t MonotonicMilliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

void OnStopSignal(int signal) {
  if (getpid() != handling_process) {
    // A forked child inherited the handler, and must die as if it had none.
    std::signal(signal, SIG_DFL);
    raise(signal);
    return;
  }
  const int64_t now = MonotonicMilliseconds();
  if (int64_t first = 0; !first_signal_ms.compare_exchange_strong(first, now)) {
    // One request often arrives twice: `timeout` signals the process and then
    // its group. A later signal is from someone who will not wait.
    constexpr int64_t kSameRequestMs = 1000;
    if (now - first < kSameRequestMs) return;
  } else if (running_jobs > 0) {
    stop_signal = signal;
    return;
  } else if (!any_job_began) {
    const std::string_view summary =
        signal == SIGTERM ? "0 succeeded, 0 failed, 0 already done. Stopped by "
                            "SIGTERM before the job began\n"
                          : "0 succeeded, 0 failed, 0 already done. Stopped by "
                            "SIGINT before the job began\n";
    [[maybe_unused]] const ssize_t written =
        write(STDOUT_FILENO, summary.data(), summary.size());
  }
  // Raising the signal again would not end PID 1.
  _exit(128 + signal);
}

}  // namespace

void HandleStopSignals() {
  // A spawned child repeats what main did before Init, but runs no job.
  if (std::getenv(kChildVariable) != nullptr) return;
  handling_process = getpid();
  for (const int signal : {SIGTERM, SIGINT}) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 ||
        action.sa_handler != SIG_DFL) {
      continue;
    }
    action.sa_handler = &OnStopSignal;
    // The program's own system calls must not begin to fail with EINTR.
    action.sa_flags = SA_RESTART;
    sigfillset(&action.sa_mask);
    sigaction(signal, &action, nullptr);
  }
}

DeferStopSignals::DeferStopSignals() {
  job_process = getpid();
  ++running_jobs;
  any_job_began = true;
}

DeferStopSignals::~DeferStopSignals() { --running_jobs; }

int StopSignal() {
  const int signal = stop_signal;
  return signal == 0 && StopRequested() && job_process == getpid() ? SIGTERM
                                                                   : signal;
}

absl::Status CheckStopSignal() {
  const int signal = StopSignal();
  if (signal == 0) return absl::OkStatus();
  return absl::CancelledError(
      absl::StrCat("Stopped by ", StopSignalName(signal)));
}

absl::Status AwaitStopSignal(absl::Duration timeout) {
  if (handling_process != getpid() && !IsHandlingStopRequests()) {
    return absl::OkStatus();
  }
  constexpr absl::Duration kStep = absl::Milliseconds(10);
  for (; StopSignal() == 0 && timeout > absl::ZeroDuration();
       timeout -= kStep) {
    absl::SleepFor(kStep);
  }
  return CheckStopSignal();
}

std::string_view StopSignalName(int signal) {
  return signal == SIGTERM ? "SIGTERM" : "SIGINT";
}

}  // namespace tine::internal::batch
