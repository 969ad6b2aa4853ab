#include <cstdio>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/internal/run/summary.h"

namespace tine {
namespace {

void PrintLine(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

}  // namespace

int PrintBatchReport(const absl::StatusOr<BatchReport>& report) {
  if (report.ok()) {
    PrintLine(internal::batch::Summary(*report));
    if (report->busy) {
      PrintLine(internal::batch::ShardPrefix(report->shard) +
                internal::batch::DescribeBottleneck(*report->busy));
    }
    return report->failed > 0 ? 2 : 0;
  }
  if (const auto stop = internal::batch::EarlyStopOf(report.status())) {
    if (stop->signal != 0) {
      PrintLine(absl::StrCat(stop->summary, ". ", report.status().message(),
                             "; the same command resumes"));
      return 128 + stop->signal;
    }
    PrintLine(stop->summary);
  }
  // Later lines are indented, so that text from a file cannot pose as a line of
  // the job's own.
  std::string text;
  for (const auto line : absl::StrSplit(report.status().message(), '\n')) {
    absl::StrAppend(&text, text.empty() ? "Error: " : "       ",
                    internal::Printable(line), "\n");
  }
  std::fputs(text.c_str(), stderr);
  return 1;
}

}  // namespace tine
