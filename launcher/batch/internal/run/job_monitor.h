// Keeps the counts of one run of a job, tells the user how it is going, and
// decides when it must stop early. File jobs and table jobs both use it:
//
//   JobMonitor monitor(options, shard);
//   return monitor.Finish(DoEverything(monitor));

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_JOB_MONITOR_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_JOB_MONITOR_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/batch/internal/run/job_log.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

// An error's message, and apart from it the lines that follow in a crash or a
// timeout, which are the worker's stack.
std::pair<std::string_view, std::string_view> SplitOffStack(
    const absl::Status& error);

// Create the monitor before any slow work: while it exists, a stop signal waits
// to be noticed by Poll or CheckStopSignal. Not thread-safe.
class JobMonitor {
 public:
  // How often progress is shown, if Poll is called at least that often.
  static constexpr absl::Duration kProgressInterval = absl::Milliseconds(200);

  // `options` outlives the monitor. `default_max_initial_failures` stands in
  // for an absent `options.max_initial_failures`.
  JobMonitor(const BatchOptions& options, Shard shard,
             int64_t default_max_initial_failures = 0);

  // The number of items in the shard, with those that are already done. It may
  // be an estimate, may be set again, and need never be set.
  void SetTotal(int64_t items) { total_ = items; }

  // The job counts each of its items in one of these three. It should count
  // earlier runs' results before it runs anything, since `max_initial_failures`
  // applies only to a job that has no result at all.
  void AddAlreadyDone(int64_t items) { report_.already_done += items; }
  void AddSucceeded(int64_t items) { report_.succeeded += items; }
  // Also calls `on_failure`, or prints the name and the error.
  void AddFailure(std::string_view name, const absl::Status& error);

  // Records and logs the files that are not inputs, as in BatchReport.
  void SetSkippedFiles(std::map<std::string, int64_t> by_extension);
  // Records that another shard has yet to write the output.
  void SetAwaitsOtherShards(bool awaits) {
    report_.awaits_other_shards = awaits;
  }
  // Prints a line if `print_log` is set.
  void Log(std::string_view line);

  // Shows progress if that is due. Returns an error if the job must stop, for a
  // signal or for `max_failures`; pass that error on to Finish. It is cheap.
  absl::Status Poll();

  // Shows the final counts, and gives what the job returns: the report if
  // `outcome` is OK, else the error. If the job stopped early, the error
  // carries the summary for PrintBatchReport.
  absl::StatusOr<BatchReport> Finish(const absl::Status& outcome);

  // The rest is called by the dispatcher.

  // Restarts the clock for `elapsed` and the rate, as the workers are launched.
  void StartClock();
  // Counts and logs a crash or a timeout that ended a call on `items` items.
  void AddLostCall(const absl::Status& error, int64_t items);
  // Counts and logs the crashes that ended no call, given the pool's total.
  void SetCrashedWorkers(int64_t total);
  void SetReducedBatchSize(int64_t size);
  void SetBusyShares(BusyShares busy) { report_.busy = busy; }
  // An error if `max_initial_failures` items have failed and none has a result.
  absl::Status CheckInitialFailures();

 private:
  absl::Duration Elapsed() const;
  BatchProgress Progress() const;
  void LogOrCount(std::string_view line, std::string_view cause,
                  std::string_view more_lines = "");
  absl::Status StopForFailures(std::string_view reason);

  DeferStopSignals defer_stop_signals_;
  const BatchOptions& options_;
  int64_t max_initial_failures_;
  BatchReport report_;
  JobLog log_;
  std::optional<int64_t> total_;
  std::string last_error_;
  absl::Status stopped_for_failures_;
  std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
  absl::Duration next_progress_ = absl::ZeroDuration();  // In elapsed time.
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_JOB_MONITOR_H_
