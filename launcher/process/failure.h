// How a child ended, and telling tine's own failures from a task's errors.

#ifndef TINE_LAUNCHER_PROCESS_FAILURE_H_
#define TINE_LAUNCHER_PROCESS_FAILURE_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tine {

struct ExitInfo {
  // -1 after a signal. Also -1, with no signal, if the status was lost: the
  // child's forkserver died, or this program ignores SIGCHLD or reaped it.
  int exit_code = -1;
  int signal = 0;
  // User and system time, with that of the descendants it waited for.
  absl::Duration cpu_time = absl::ZeroDuration();
  // The largest resident set. Linux starts the count at the size of the process
  // that it came from, which only a forkserver keeps small.
  int64_t peak_memory_bytes = 0;
  // Whether it died of a SIGKILL that tine did not send, and its cgroup's count
  // of out-of-memory kills rose meanwhile.
  bool out_of_memory = false;

  // Such as "exited with code 3 (CPU time 1.5s, peak memory 20 MiB)".
  std::string ToString() const;
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const ExitInfo& exit) {
    sink.Append(exit.ToString());
  }
};

struct Failure {
  enum class Kind : uint8_t { kCrashed, kTimedOut, kCancelled };

  Kind kind = Kind::kCrashed;
  pid_t pid = 0;  // 0 if no process had the work.
  // As in ExitInfo; only for kCrashed.
  int exit_code = -1;
  int signal = 0;

  // Such as "crashed: process 12 was killed by SIGSEGV".
  std::string ToString() const;
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Failure& failure) {
    sink.Append(failure.ToString());
  }
};

// What happened, if tine itself made `status` for a crash, a timeout or a
// cancellation. Empty for whatever a function returned, even with those codes.
std::optional<Failure> FailureOf(const absl::Status& status);

// Adds `text` to the status that the parent reports if this child dies. It is
// async-signal-safe, and does nothing outside a child.
// For a stack trace, see ProcessOptions::stack_traces.
void AddToCrashReport(const char* text);

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_FAILURE_H_
