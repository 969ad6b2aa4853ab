#include "tine/launcher/table/internal/read/csv_record.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tine/core/os/internal/status.h"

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

bool IsLineBreak(char c) { return c == '\n' || c == '\r'; }

bool EndsCell(char c, CsvDialect dialect) {
  return c == dialect.delimiter || IsLineBreak(c);
}

// Tells whether the lines that a pair of quotes spans are each a whole row of a
// TSV file. The quotes are then text, which opens one cell and ends another.
class TsvLines {
 public:
  // `cells_before` is how many cells of the first line precede the text.
  TsvLines(CsvDialect dialect, size_t cells_before)
      : row_cells_(dialect.row_cells),
        tabs_(cells_before),
        are_rows_(dialect.delimiter == '\t' && dialect.has_stray_quotes) {}

  void Add(char c) {
    if (IsLineBreak(c)) {
      are_rows_ = AreRows();
      tabs_ = 0;
      is_blank_ = true;
    } else {
      if (c == '\t') ++tabs_;
      if (c != '\t' && c != ' ') is_blank_ = false;
    }
  }
  bool AreRows() const {
    return are_rows_ && (is_blank_ || tabs_ + 1 == row_cells_);
  }

 private:
  size_t row_cells_;
  size_t tabs_;           // In the current line.
  bool is_blank_ = true;  // Of the current line.
  bool are_rows_;         // Of the lines before the current one.
};

// The position after the quote that closes the one at `open`, or npos.
size_t FindQuotedEnd(std::string_view text, size_t open) {
  for (size_t at = open + 1; (at = text.find('"', at)) != text.npos; at += 2) {
    if (at + 1 == text.size() || text[at + 1] != '"') return at + 1;
  }
  return text.npos;
}

Cell ScanCell(std::string_view text, size_t begin, size_t cells_before,
              CsvDialect dialect) {
  bool met_end = false;
  if (begin < text.size() && text[begin] == '"') {
    const size_t closed = FindQuotedEnd(text, begin);
    const size_t end =
        std::min(text.find_first_not_of(' ', closed), text.size());
    met_end = end == text.size();
    bool is_quoted =
        closed != text.npos && (met_end || EndsCell(text[end], dialect));
    if (is_quoted && dialect.delimiter == '\t' &&
        FindLineEnd(text.substr(0, closed), begin) < closed) {
      const size_t last = FindLineEnd(text, closed);
      met_end = last == text.size();
      TsvLines lines(dialect, cells_before);
      for (const char c : text.substr(begin, last - begin)) lines.Add(c);
      is_quoted = !lines.AreRows();
    }
    if (is_quoted) {
      return {Cell::Kind::kQuoted, text.substr(begin, closed - begin), end,
              met_end};
    }
    if (dialect.delimiter && dialect.delimiter != '\t') {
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

// Follows ScanCell's rules a byte at a time, and so needs no record in memory.
class RecordEndFinder {
 public:
  explicit RecordEndFinder(CsvDialect dialect)
      : dialect_(dialect), lines_(dialect, 0) {}

  // The record's length, as soon as the byte `c` at position `at` decides it.
  std::optional<size_t> Add(char c, size_t at) {
    lines_.Add(c);
    if (IsLineBreak(c) && !first_break_) first_break_ = at;
    if (state_ == State::kQuoted) {
      if (IsLineBreak(c) && !cell_break_) cell_break_ = at;
      if (c == '"') state_ = State::kAfterQuote;
    } else if (IsLineBreak(c)) {
      return Finish(at);
    } else if (c == dialect_.delimiter) {
      state_ = State::kCellStart;
      cell_break_.reset();
    } else if (state_ == State::kCellStart) {
      if (c != ' ' || !dialect_.padded) {
        state_ = c == '"' ? State::kQuoted : State::kPlain;
      }
    } else if (state_ == State::kAfterQuote && c == '"') {
      state_ = State::kQuoted;
    } else if (state_ != State::kPlain) {
      state_ = c == ' ' ? State::kClosed : State::kPlain;
      if (state_ == State::kPlain) return cell_break_;
    }
    return std::nullopt;
  }

  // The record's length, if its last line or the file ends at `end`.
  size_t Finish(size_t end) const {
    if (state_ == State::kQuoted) return cell_break_.value_or(end);
    return lines_.AreRows() ? first_break_.value_or(end) : end;
  }

 private:
  enum class State { kCellStart, kPlain, kQuoted, kAfterQuote, kClosed };

  CsvDialect dialect_;
  TsvLines lines_;
  State state_ = State::kCellStart;
  // The first line break in the record, and in its current cell.
  std::optional<size_t> first_break_;
  std::optional<size_t> cell_break_;
};

}  // namespace

std::optional<CsvRecord> ScanCsvRecord(std::string_view text, bool more_follows,
                                       CsvDialect dialect, size_t width,
                                       std::string& tidy) {
  const size_t start = tidy.size();
  CsvRecord record;
  size_t appended = 0;
  for (size_t at = 0;;) {
    const Cell cell = ScanCell(text, at, record.cells, dialect);
    if (cell.met_end && more_follows) {
      tidy.resize(start);
      return std::nullopt;
    }
    record.length = cell.end;
    record.has_bad_quote = cell.kind == Cell::Kind::kBadQuote;
    if (record.has_bad_quote) break;
    ++record.cells;
    if (IsFilled(cell, dialect)) record.filled_cells = record.cells;
    record.has_stray_quote |=
        cell.kind == Cell::Kind::kPlain && absl::StrContains(cell.text, '"');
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

absl::StatusOr<size_t> MeasureCsvRecord(const TextBuffer& buffer,
                                        CsvDialect dialect) {
  RecordEndFinder finder(dialect);
  for (size_t at = 0;;) {
    TINE_ASSIGN_OR_RETURN(const std::string piece, buffer.Peek(at));
    if (piece.empty()) return finder.Finish(at);
    for (const char c : std::string_view(piece)) {
      if (const auto length = finder.Add(c, at++)) return *length;
    }
  }
}

arrow::csv::ParseOptions TidyCsvOptions() {
  auto options = arrow::csv::ParseOptions::Defaults();
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  return options;
}

}  // namespace tine::internal::table
