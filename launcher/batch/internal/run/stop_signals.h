// Turns SIGTERM and SIGINT into a request that running jobs stop. Everything
// here is thread-safe, and does nothing until HandleStopSignals or
// HandleStopRequests is called.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_STOP_SIGNALS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_STOP_SIGNALS_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tine::internal::batch {

// Installs the handler, as StopBatchJobsOnSignals in batch.h describes.
void HandleStopSignals();

// While one of these exists, a stop signal is only recorded, for StopSignal and
// CheckStopSignal. At other times it ends the process at once.
class DeferStopSignals {
 public:
  DeferStopSignals();
  DeferStopSignals(const DeferStopSignals&) = delete;
  DeferStopSignals& operator=(const DeferStopSignals&) = delete;
  ~DeferStopSignals();
};

// The signal that was recorded, or 0. It is never cleared.
int StopSignal();

// kCancelled if a signal was recorded. It costs a few atomic loads, so call it
// in every loop of the job's parent that can run for long.
absl::Status CheckStopSignal();

// Like CheckStopSignal, but first waits up to `timeout` for a signal.
absl::Status AwaitStopSignal(absl::Duration timeout);

// "SIGTERM" or "SIGINT".
std::string_view StopSignalName(int signal);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_STOP_SIGNALS_H_
