#include "tine/launcher/process/internal/parent/spawn_failure.h"

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/fault_signals.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

namespace tine::internal {
namespace {

// Longer than a pool goes on trying to start a worker.
constexpr absl::Duration kMemory = absl::Seconds(5);

// The dynamic loader's, when it lacks a library or a symbol.
constexpr int kLoaderExitCode = 127;

absl::Status EndedEarlyError(pid_t pid, const ExitInfo& exit) {
  if (exit.exit_code == kLoaderExitCode) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The program cannot be loaded again: process ", pid, " ",
        DescribeExit(exit),
        " before tine::Init. A library is missing, or is not the build that "
        "the parent loaded. Restart the program, or use fork"));
  }
  return FailureStatus(
      {.pid = pid, .exit_code = exit.exit_code, .signal = exit.signal},
      absl::StrCat("main ended before tine::Init in process ", pid, ", which ",
                   DescribeExit(exit),
                   ". A spawned child or a forkserver runs main again, so what "
                   "precedes Init must work twice, as reading a pipe does not. "
                   "Move that after Init, or use fork"));
}

}  // namespace

// If any child has reached Init, main can, and the cause may soon pass.
absl::Status SpawnFailure::Check(size_t environment) const {
  const bool repeats = !any_reached_init_ && environment == environment_ &&
                       Clock::now() < until_;
  return repeats ? error_ : absl::OkStatus();
}

absl::Status SpawnFailure::OnEndedEarly(pid_t pid, const ExitInfo& exit,
                                        size_t environment) {
  if (exit.exit_code < 0 && !IsFault(exit.signal)) return absl::OkStatus();
  error_ = CatchOutOfMemory([&] { return EndedEarlyError(pid, exit); });
  environment_ = environment;
  // The loader's complaint ends as soon as the library is back.
  until_ =
      exit.exit_code == kLoaderExitCode ? Deadline() : DeadlineAfter(kMemory);
  return error_;
}

}  // namespace tine::internal
