#include "tine/launcher/batch/internal/run/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tine::internal::batch {
namespace {

constexpr char kEraseLine[] = "\r\x1b[K";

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

std::string Describe(const BatchReport& report, int64_t total) {
  constexpr int64_t kWidth = 24;
  const int64_t tried = report.succeeded + report.failed;
  const int64_t ended = tried + report.already_done;
  std::string bar(kWidth * ended / total, '#');
  bar.resize(kWidth, '.');
  std::string text = absl::StrCat("[", bar, "] ", ended, "/", total);
  if (report.failed > 0) absl::StrAppend(&text, ", ", report.failed, " failed");
  if (tried > 0 && report.elapsed > absl::ZeroDuration()) {
    const double rate =
        static_cast<double>(tried) / absl::ToDoubleSeconds(report.elapsed);
    const absl::Duration left =
        absl::Seconds(static_cast<double>(total - ended) / rate);
    absl::StrAppendFormat(
        &text, ", %.1f/s, %s left", rate,
        absl::FormatDuration(absl::Ceil(left, absl::Seconds(1))));
  }
  return text;
}

}  // namespace

ProgressBar::ProgressBar(bool wanted, int64_t total)
    : enabled_(wanted && total > 0 && IsTerminal()), total_(total) {}

void ProgressBar::Update(const BatchReport& report) {
  if (!enabled_ || (drawn_ && report.elapsed < next_draw_)) return;
  // A line that wraps could not be erased.
  const std::string text = Describe(report, total_).substr(0, Columns() - 1);
  std::fputs((kEraseLine + text).c_str(), stderr);
  drawn_ = true;
  next_draw_ = report.elapsed + kInterval;
}

void ProgressBar::Erase() {
  if (drawn_) std::fputs(kEraseLine, stderr);
  drawn_ = false;
}

}  // namespace tine::internal::batch
