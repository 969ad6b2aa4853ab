// What a running job writes to standard error: its progress, and lines of text.
// Not thread-safe.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_JOB_LOG_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_JOB_LOG_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

class JobLog {
 public:
  // `prefix` starts each line of progress or notice. It names the shard, since
  // the ranks of a cluster job share one log.
  JobLog(const BatchOptions& options, std::string prefix);
  JobLog(const JobLog&) = delete;
  JobLog& operator=(const JobLog&) = delete;
  ~JobLog() { EraseBar(); }

  // Draws the bar on a terminal. Elsewhere it prints a plain line if one is
  // due: after a second, and then ever more rarely, down to two a minute.
  void ShowProgress(const BatchProgress& progress);
  // Makes way for other text, until the next ShowProgress.
  void EraseBar();

  // Prints one line, with any control characters in it escaped.
  void Print(std::string_view line);
  // Prints `line` the first few times that `cause` is given, and after that
  // only counts it. Causes that differ only in their numbers are the same.
  void PrintOrCount(std::string_view line, std::string_view cause,
                    std::string_view more_lines = "");
  // Prints how often each cause was counted and not printed.
  void PrintCounts();

 private:
  struct Repeats {
    std::string first_cause;
    int64_t count = 0;
  };

  std::string prefix_;
  bool draws_bar_;
  bool prints_progress_lines_;
  bool bar_is_drawn_ = false;
  absl::Duration line_interval_ = absl::Seconds(1);
  absl::Duration next_line_ = line_interval_;  // In the job's elapsed time.
  std::map<std::string, Repeats> repeats_;     // By cause, without its numbers.
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_JOB_LOG_H_
