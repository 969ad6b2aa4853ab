#include "tine/launcher/batch/internal/run/job_log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal::batch {
namespace {

constexpr char kEraseLine[] = "\r\x1b[K";
constexpr int64_t kTimesPrinted = 5;
// Bounds the memory of a job in which every error is different. Further causes
// are printed every time.
constexpr size_t kMaxCauses = 1000;
constexpr size_t kMaxCauseBytes = 500;

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t Columns() {
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0;
  return known && size.ws_col > 0 ? size.ws_col : 80;
}

std::string Describe(const BatchProgress& progress) {
  std::string text = absl::StrCat(progress.succeeded + progress.failed +
                                  progress.already_done);
  if (progress.total) absl::StrAppend(&text, "/", *progress.total);
  absl::StrAppendFormat(&text, " done, %d failed, %.1f/s", progress.failed,
                        progress.per_second);
  if (progress.time_left) {
    absl::StrAppend(
        &text, ", ",
        absl::FormatDuration(absl::Ceil(*progress.time_left, absl::Seconds(1))),
        " left");
  }
  return text;
}

std::string Bar(const BatchProgress& progress) {
  if (progress.total.value_or(0) == 0) return "";
  constexpr int64_t kWidth = 24;
  const int64_t ended =
      progress.succeeded + progress.failed + progress.already_done;
  std::string bar(kWidth * ended / *progress.total, '#');
  bar.resize(kWidth, '.');
  return absl::StrCat("[", bar, "] ");
}

std::string WithoutNumbers(std::string_view text) {
  std::string rest(text);
  std::erase_if(rest, [](char c) { return absl::ascii_isdigit(c); });
  return rest;
}

}  // namespace

JobLog::JobLog(const BatchOptions& options, std::string prefix)
    : prefix_(std::move(prefix)),
      draws_bar_(options.show_progress && IsTerminal()),
      prints_progress_lines_(options.show_progress && options.print_log &&
                             !draws_bar_) {}

void JobLog::ShowProgress(const BatchProgress& progress) {
  if (draws_bar_) {
    // A line that wraps could not be erased.
    const std::string text =
        (Bar(progress) + Describe(progress)).substr(0, Columns() - 1);
    std::fputs((kEraseLine + text).c_str(), stderr);
    bar_is_drawn_ = true;
  } else if (prints_progress_lines_ && progress.elapsed >= next_line_) {
    Print(absl::StrCat(prefix_, "Progress: ", Describe(progress)));
    line_interval_ = std::min(2 * line_interval_, absl::Seconds(30));
    next_line_ = progress.elapsed + line_interval_;
  }
}

void JobLog::EraseBar() {
  if (bar_is_drawn_) std::fputs(kEraseLine, stderr);
  bar_is_drawn_ = false;
}

void JobLog::Print(std::string_view line) {
  EraseBar();
  std::fputs((Printable(line) + "\n").c_str(), stderr);
}

void JobLog::PrintOrCount(std::string_view line, std::string_view cause,
                          std::string_view more_lines) {
  const auto print = [&] {
    Print(line);
    for (const auto more :
         absl::StrSplit(more_lines, '\n', absl::SkipEmpty())) {
      Print(absl::StrCat("  ", more));
    }
  };
  cause = cause.substr(0, kMaxCauseBytes);
  std::string key = WithoutNumbers(cause);
  if (repeats_.size() == kMaxCauses && !repeats_.contains(key)) return print();
  Repeats& repeats = repeats_[std::move(key)];
  if (++repeats.count == 1) repeats.first_cause = cause;
  if (repeats.count <= kTimesPrinted) print();
  if (repeats.count == kTimesPrinted + 1) {
    Print(absl::StrCat(prefix_, "From now on only counted: ", cause));
  }
}

void JobLog::PrintCounts() {
  for (const auto& [key, repeats] : std::exchange(repeats_, {})) {
    if (repeats.count <= kTimesPrinted) continue;
    Print(absl::StrCat(prefix_, repeats.count - kTimesPrinted,
                       " more like this (", repeats.count,
                       " in all): ", repeats.first_cause));
  }
}

}  // namespace tine::internal::batch
