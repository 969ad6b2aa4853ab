// The text that sums up a run, and how the error of a job that stopped early
// carries that text to PrintBatchReport.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_SUMMARY_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_SUMMARY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

// "Shard 1/4: ", or nothing for a job with one shard.
std::string ShardPrefix(Shard shard);

// Such as "7 succeeded, 1 failed, 0 already done, in 0.10 s (70.0 inputs/s)".
std::string Summary(const BatchReport& report);

// The line that says which stage of a job held up the other.
std::string DescribeBottleneck(BusyShares busy);

// Such as "3 files that are not inputs: 2 .txt, 1 with no extension".
std::string DescribeSkippedFiles(
    const std::map<std::string, int64_t>& by_extension);

// A job that stops early returns an error and not a report, so that no caller
// can take a part of the output for the whole.
struct EarlyStop {
  std::string summary;
  int signal = 0;  // 0 if the job stopped for its failures.
};

absl::Status WithEarlyStop(absl::Status error, const EarlyStop& stop);
std::optional<EarlyStop> EarlyStopOf(const absl::Status& error);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_SUMMARY_H_
