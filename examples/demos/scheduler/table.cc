#include "tine/examples/demos/scheduler/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"

namespace scheduler {
namespace {

bool IsContinuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0) == 0x80;
}

// The length of the UTF-8 character that `text` starts with, or 0 if it is
// malformed, is a control, or changes the line or the direction of writing.
size_t HarmlessLength(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(first);
  if (length == 0) return absl::ascii_isprint(first) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!IsContinuation(byte)) return 0;
    code = (code << 6) | (static_cast<unsigned char>(byte) & 0x3f);
  }
  constexpr std::array<char32_t, 3> kLeast = {0xa0, 0x800, 0x10000};
  const bool steers =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < kLeast[length - 2] || steers ? 0 : length;
}

size_t Width(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuation);
}

std::string NameOf(Outcome outcome) {
  constexpr std::array kNames = {"not run", "ok", "failed", "timed out",
                                 "stopped"};
  return kNames.at(static_cast<size_t>(outcome));
}

using Row = std::array<std::string, 8>;

Row RowOf(const Job& job, const Result& result) {
  const auto seconds = [](absl::Duration time) {
    return absl::StrFormat("%.2fs", absl::ToDoubleSeconds(time));
  };
  const auto if_run = [&](const std::string& cell) {
    return result.attempts > 0 ? cell : "-";
  };
  return {Printable(job.name),
          NameOf(result.outcome),
          absl::StrCat(result.attempts),
          if_run(seconds(result.wall_time)),
          if_run(seconds(result.cpu_time)),
          if_run(absl::StrCat(result.peak_memory_bytes >> 20, "MiB")),
          if_run(Printable(result.log.string())),
          Printable(result.detail)};
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = HarmlessLength(text);
    shown += text.substr(0, length);
    if (length == 0) {
      absl::StrAppendFormat(&shown, "\\x%02x",
                            static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

std::string FormatNews(const Job& job, const Result& result) {
  std::string line = job.name + ": ";
  if (job.retries > 0 && result.attempts > 0) {
    absl::StrAppend(&line, "attempt ", result.attempts, ": ");
  }
  absl::StrAppend(&line, NameOf(result.outcome),
                  result.detail.empty() ? "" : ", ", result.detail);
  std::string news = Printable(line) + '\n';
  constexpr size_t kMostLines = 10;
  const std::vector<std::string_view> tail = absl::StrSplit(
      result.tail, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  for (size_t i = tail.size() - std::min(tail.size(), kMostLines);
       i < tail.size(); ++i) {
    absl::StrAppend(&news, "  | ", Printable(tail[i]), "\n");
  }
  return news;
}

std::string FormatTable(const std::vector<Job>& jobs,
                        const std::vector<Result>& results) {
  std::vector<Row> rows = {
      {"JOB", "RESULT", "ATTEMPTS", "TIME", "CPU", "MEMORY", "LOG", "DETAIL"}};
  std::map<Outcome, int> totals;
  for (size_t job = 0; job < jobs.size(); ++job) {
    rows.push_back(RowOf(jobs[job], results[job]));
    ++totals[results[job].outcome];
  }
  std::array<size_t, std::tuple_size_v<Row>> widths = {};
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], Width(row[column]));
    }
  }
  std::string table;
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      table += row[column];
      table.append(widths[column] - Width(row[column]) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&table);
    table += '\n';
  }
  const char* separator = "\n";
  for (const auto& [outcome, count] : totals) {
    absl::StrAppend(&table, separator, count, " ", NameOf(outcome));
    separator = ", ";
  }
  return table + '\n';
}

}  // namespace scheduler
