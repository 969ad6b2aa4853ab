#include "tine/launcher/batch/internal/run/summary.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal::batch {
namespace {

// The payload is the signal's number, a space and the summary.
constexpr std::string_view kEarlyStopPayload = "tine/batch/early_stop";

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace

std::string ShardPrefix(Shard shard) {
  if (shard.count == 1) return "";
  return absl::StrCat("Shard ", shard.index, "/", shard.count, ": ");
}

std::string Summary(const BatchReport& report) {
  std::string text = absl::StrCat(ShardPrefix(report.shard), report.succeeded,
                                  " succeeded, ", report.failed, " failed, ",
                                  report.already_done, " already done");
  const double seconds = absl::ToDoubleSeconds(report.elapsed);
  if (report.succeeded > 0 && seconds > 0) {
    absl::StrAppendFormat(&text, ", in %.2f s (%.1f inputs/s)", seconds,
                          static_cast<double>(report.succeeded) / seconds);
  }
  if (report.crashed_workers > 0) {
    absl::StrAppend(&text, ". ", Counted(report.crashed_workers, "worker"),
                    " crashed");
  }
  if (report.timed_out_calls > 0) {
    absl::StrAppend(&text, ". ", Counted(report.timed_out_calls, "call"),
                    " timed out");
  }
  if (report.reduced_batch_size > 0) {
    absl::StrAppend(&text, ". The batch size was reduced to ",
                    report.reduced_batch_size);
  }
  if (report.awaits_other_shards) {
    text +=
        ". The last shard to finish writes the output, unless an input "
        "changed after its shard ran. If none does, run them all again";
  }
  return text;
}

std::string DescribeBottleneck(BusyShares busy) {
  const char* cause = busy.preparing > busy.model ? "preparing" : "the model";
  return absl::StrFormat(
      "The bottleneck was %s: the preparing workers were busy %.0f%% of the "
      "time, and the model's %.0f%%",
      cause, 100 * busy.preparing, 100 * busy.model);
}

std::string DescribeSkippedFiles(
    const std::map<std::string, int64_t>& by_extension) {
  using Count = std::pair<std::string, int64_t>;
  std::vector<Count> counts(by_extension.begin(), by_extension.end());
  std::ranges::stable_sort(counts, std::greater(), &Count::second);
  constexpr size_t kMaxListed = 10;
  std::string list;
  int64_t total = 0;
  int64_t unlisted = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto& [extension, count] = counts[i];
    total += count;
    if (i >= kMaxListed) {
      unlisted += count;
    } else {
      absl::StrAppend(
          &list, i == 0 ? "" : ", ", count, " ",
          extension.empty() ? "with no extension" : Printable(extension));
    }
  }
  if (unlisted > 0) absl::StrAppend(&list, ", ", Counted(unlisted, "other"));
  return absl::StrCat(
      Counted(total, "file"),
      total == 1 ? " that is not an input: " : " that are not inputs: ", list);
}

absl::Status WithEarlyStop(absl::Status error, const EarlyStop& stop) {
  error.SetPayload(kEarlyStopPayload,
                   absl::Cord(absl::StrCat(stop.signal, " ", stop.summary)));
  return error;
}

std::optional<EarlyStop> EarlyStopOf(const absl::Status& error) {
  const auto payload = error.GetPayload(kEarlyStopPayload);
  if (!payload) return std::nullopt;
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(std::string(*payload), absl::MaxSplits(' ', 1));
  EarlyStop stop{.summary = parts.second};
  if (!absl::SimpleAtoi(parts.first, &stop.signal)) return std::nullopt;
  return stop;
}

}  // namespace tine::internal::batch
