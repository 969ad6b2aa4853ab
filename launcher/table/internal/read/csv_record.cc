#include "tine/launcher/table/internal/read/csv_record.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tine/launcher/table/internal/read/text_buffer.h"

namespace tine::internal::table {
namespace {

struct Cell {
  enum class Kind { kPlain, kQuoted, kBadQuote };

  Kind kind = Kind::kPlain;
  std::string_view text = {};  // With its quotes.
  size_t end = 0;              // Where its delimiter or line break is.
  // Whether the scan met the end of the text, so that more could change this.
  bool met_end = false;
};

bool EndsCell(char c, CsvDialect dialect) {
  return c == dialect.delimiter || c == '\n' || c == '\r';
}

// The position after the quote that closes the one at `open`, or npos.
size_t FindQuotedEnd(std::string_view text, size_t open) {
  for (size_t at = open + 1; (at = text.find('"', at)) != text.npos; at += 2) {
    if (at + 1 == text.size() || text[at + 1] != '"') return at + 1;
  }
  return text.npos;
}

Cell ScanCell(std::string_view text, size_t begin, CsvDialect dialect) {
  bool met_end = false;
  if (begin < text.size() && text[begin] == '"') {
    const size_t closed = FindQuotedEnd(text, begin);
    const size_t end =
        std::min(text.find_first_not_of(' ', closed), text.size());
    met_end = end == text.size();
    if (closed != text.npos && (met_end || EndsCell(text[end], dialect))) {
      return {Cell::Kind::kQuoted, text.substr(begin, closed - begin), end,
              met_end};
    }
    if (dialect.delimiter != '\t') {
      const size_t line_end = FindLineEnd(text, begin);
      return {.kind = Cell::Kind::kBadQuote,
              .end = line_end,
              .met_end = met_end || line_end == text.size()};
    }
  }
  size_t end = begin;
  while (end < text.size() && !EndsCell(text[end], dialect)) ++end;
  return {Cell::Kind::kPlain, text.substr(begin, end - begin), end,
          met_end || end == text.size()};
}

void AppendCell(const Cell& cell, std::string& tidy) {
  if (cell.kind == Cell::Kind::kPlain &&
      (cell.text.starts_with('"') || absl::StrContains(cell.text, ','))) {
    absl::StrAppend(&tidy, "\"",
                    absl::StrReplaceAll(cell.text, {{"\"", "\"\""}}), "\"");
  } else {
    tidy.append(cell.text);
  }
}

bool IsFilled(const Cell& cell, CsvDialect dialect) {
  if (cell.kind == Cell::Kind::kPlain) {
    return !absl::StripLeadingAsciiWhitespace(cell.text).empty();
  }
  // In a file of one column, "" is how an empty text differs from no row.
  return cell.text.size() > 2 || !dialect.delimiter;
}

}  // namespace

std::optional<CsvRecord> ScanCsvRecord(std::string_view text, bool more_follows,
                                       CsvDialect dialect, size_t width,
                                       std::string& tidy) {
  const size_t start = tidy.size();
  CsvRecord record;
  size_t appended = 0;
  for (size_t at = 0;;) {
    const Cell cell = ScanCell(text, at, dialect);
    if (cell.met_end && more_follows) {
      tidy.resize(start);
      return std::nullopt;
    }
    record.length = cell.end;
    record.has_bad_quote = cell.kind == Cell::Kind::kBadQuote;
    if (record.has_bad_quote) break;
    ++record.cells;
    if (IsFilled(cell, dialect)) record.filled_cells = record.cells;
    // Arrow's parser can miss a delimiter that comes soon after a zero byte.
    record.has_zero_byte |= absl::StrContains(cell.text, '\0');
    if (appended < width && !record.has_zero_byte) {
      if (appended++ > 0) tidy += ',';
      AppendCell(cell, tidy);
    }
    if (cell.end == text.size() || text[cell.end] != dialect.delimiter) break;
    at = cell.end + 1;
    if (dialect.padded && at < text.size() && text[at] == ' ') {
      ++at;
      ++record.padded_cells;
    }
  }
  if (width != kEveryCell) {
    tidy.append(width - std::max<size_t>(appended, 1), ',');
  }
  tidy += '\n';
  return record;
}

arrow::csv::ParseOptions TidyCsvOptions() {
  auto options = arrow::csv::ParseOptions::Defaults();
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  return options;
}

}  // namespace tine::internal::table
