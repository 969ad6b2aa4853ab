#include "tine/launcher/batch/internal/run/job_monitor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/run/summary.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal::batch {

std::pair<std::string_view, std::string_view> SplitOffStack(
    const absl::Status& error) {
  if (!FailureOf(error)) return {error.message(), ""};
  return absl::StrSplit(error.message(), absl::MaxSplits('\n', 1));
}

JobMonitor::JobMonitor(const BatchOptions& options, Shard shard,
                       int64_t default_max_initial_failures)
    : options_(options),
      max_initial_failures_(
          options.max_initial_failures.value_or(default_max_initial_failures)),
      report_{.shard = shard},
      log_(options, ShardPrefix(shard)) {}

void JobMonitor::AddFailure(std::string_view name, const absl::Status& error) {
  ++report_.failed;
  const auto [message, stack] = SplitOffStack(error);
  last_error_ = absl::StrCat(name, ": ", message);
  if (options_.on_failure) {
    log_.EraseBar();
    options_.on_failure(name, error);
    return;
  }
  // Errors that differ only in the file that they name have one cause.
  log_.PrintOrCount(
      "Failed: " + last_error_,
      absl::StrReplaceAll(message, {{absl::StrCat("/", Printable(name)),
                                     std::string_view("/...")}}),
      stack);
}

void JobMonitor::SetSkippedFiles(std::map<std::string, int64_t> by_extension) {
  report_.skipped_files = std::move(by_extension);
  // Every shard lists the same folder.
  if (report_.skipped_files.empty() || report_.shard.index != 0) return;
  Log("Skipped " + DescribeSkippedFiles(report_.skipped_files));
}

void JobMonitor::Log(std::string_view line) {
  if (!options_.print_log) return;
  log_.Print(absl::StrCat(ShardPrefix(report_.shard), line));
}

void JobMonitor::LogOrCount(std::string_view line, std::string_view cause,
                            std::string_view more_lines) {
  if (!options_.print_log) return;
  log_.PrintOrCount(absl::StrCat(ShardPrefix(report_.shard), line), cause,
                    more_lines);
}

absl::Status JobMonitor::Poll() {
  TINE_RETURN_IF_ERROR(CheckStopSignal());
  report_.elapsed = Elapsed();
  if (report_.elapsed >= next_progress_) {
    next_progress_ = report_.elapsed + kProgressInterval;
    const BatchProgress progress = Progress();
    if (options_.on_progress) {
      log_.EraseBar();
      options_.on_progress(progress);
    }
    log_.ShowProgress(progress);
  }
  if (options_.max_failures > 0 && report_.failed >= options_.max_failures) {
    return StopForFailures(absl::StrCat("Stopped, since `max_failures` is ",
                                        options_.max_failures));
  }
  return absl::OkStatus();
}

absl::Status JobMonitor::CheckInitialFailures() {
  if (max_initial_failures_ == 0 || report_.failed < max_initial_failures_ ||
      report_.succeeded + report_.already_done > 0) {
    return absl::OkStatus();
  }
  return StopForFailures(
      absl::StrCat("Stopped, since the first ", report_.failed,
                   " inputs all failed. Set `max_initial_failures` to 0 to go "
                   "on regardless"));
}

absl::Status JobMonitor::StopForFailures(std::string_view reason) {
  stopped_for_failures_ = absl::AbortedError(
      absl::StrCat(reason, ". The last to fail was ", Printable(last_error_)));
  return stopped_for_failures_;
}

absl::StatusOr<BatchReport> JobMonitor::Finish(const absl::Status& outcome) {
  log_.EraseBar();
  log_.PrintCounts();
  if (options_.on_progress) options_.on_progress(Progress());
  // A signal that came too late to stop anything must still stop the program,
  // which may have further work after this job.
  if (const int signal = StopSignal(); signal != 0) {
    return WithEarlyStop(CheckStopSignal(),
                         {.summary = Summary(report_), .signal = signal});
  }
  if (outcome.ok()) return report_;
  if (outcome != stopped_for_failures_) return outcome;
  return WithEarlyStop(outcome, {.summary = Summary(report_)});
}

void JobMonitor::StartClock() {
  start_ = std::chrono::steady_clock::now();
  next_progress_ = absl::ZeroDuration();
}

void JobMonitor::AddLostCall(const absl::Status& error, int64_t items) {
  const bool crashed =
      FailureOf(error).value_or(Failure()).kind == Failure::Kind::kCrashed;
  ++(crashed ? report_.crashed_workers : report_.timed_out_calls);
  // A single item's error is reported as that item's failure.
  if (items == 1) return;
  const std::string_view what =
      crashed ? "A worker crashed" : "A call timed out";
  // The halves may both succeed, and then this is the only stack.
  const auto [message, stack] = SplitOffStack(error);
  LogOrCount(absl::StrCat(what, " on a batch of ", items,
                          ", whose halves run again: ", message),
             absl::StrCat(what, " on a batch: ", message), stack);
}

void JobMonitor::SetCrashedWorkers(int64_t total) {
  constexpr std::string_view kLine =
      "A worker crashed at no cost to any input, and is replaced";
  for (; report_.crashed_workers < total; ++report_.crashed_workers) {
    LogOrCount(kLine, kLine);
  }
}

void JobMonitor::SetReducedBatchSize(int64_t size) {
  report_.reduced_batch_size = static_cast<int>(size);
  Log(absl::StrCat(
      "Whole batches keep crashing or failing, but their halves do not. Going "
      "on with a batch size of ",
      size));
}

absl::Duration JobMonitor::Elapsed() const {
  return absl::FromChrono(std::chrono::steady_clock::now() - start_);
}

BatchProgress JobMonitor::Progress() const {
  BatchProgress progress{.succeeded = report_.succeeded,
                         .failed = report_.failed,
                         .already_done = report_.already_done,
                         .elapsed = report_.elapsed};
  const int64_t tried = report_.succeeded + report_.failed;
  const int64_t ended = tried + report_.already_done;
  if (total_) progress.total = std::max(*total_, ended);
  if (tried == 0 || report_.elapsed <= absl::ZeroDuration()) return progress;
  progress.per_second =
      static_cast<double>(tried) / absl::ToDoubleSeconds(report_.elapsed);
  if (progress.total) {
    progress.time_left = absl::Seconds(
        static_cast<double>(*progress.total - ended) / progress.per_second);
  }
  return progress;
}

}  // namespace tine::internal::batch
