// Finds where a CSV record ends, and whether it is well formed. Arrow's parser
// then sees only tidy records: given an unclosed quote, it would take the rows
// that follow for a part of one cell.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_CSV_RECORD_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_CSV_RECORD_H_

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "arrow/csv/options.h"
#include "tine/launcher/table/internal/read/text_buffer.h"

namespace tine::internal::table {

struct CsvDialect {
  // A file of one column has none, so that its text may hold any.
  std::optional<char> delimiter = std::nullopt;
  // Whether a space after a delimiter is layout, and no part of the cell.
  bool padded = false;
  // How many cells the file's rows have, with any empty ones that they all end
  // with. It is 0 while the header is being sought.
  size_t row_cells = 0;
  // Whether the file's first MiB has a quote that a writer which quotes its
  // cells would not have left. Between tabs, quotes around whole rows are then
  // text.
  bool has_stray_quotes = false;
};

struct CsvRecord {
  size_t length = 0;  // Without the line break that ends it.
  size_t cells = 0;
  size_t filled_cells = 0;  // Up to the last that holds more than spaces.
  size_t padded_cells = 0;  // Those before which a space was dropped.
  // A quoted cell is not closed, or goes on after its closing quote. The record
  // then ends with the line on which that cell starts, and `cells` counts those
  // before it. Between tabs, and in a file of one column, such a cell is plain
  // text instead, since many of those files quote nothing.
  bool has_bad_quote = false;
  bool has_zero_byte = false;
  // A cell that is not quoted holds a quote.
  bool has_stray_quote = false;

  bool is_blank() const { return filled_cells == 0 && !has_bad_quote; }
};

inline constexpr size_t kEveryCell = std::numeric_limits<size_t>::max();

// Scans the record at the start of `text`. Appends it to `tidy` as one record
// for TidyCsvOptions, cut or padded to `width` cells unless that is kEveryCell.
// Gives nothing, and appends nothing, if `more_follows` and the answer depends
// on what does.
std::optional<CsvRecord> ScanCsvRecord(std::string_view text, bool more_follows,
                                       CsvDialect dialect, size_t width,
                                       std::string& tidy);

// The length of the record at the start of `buffer`, for one that ScanCsvRecord
// cannot decide within the buffer's limit. It reads ahead, and consumes
// nothing.
absl::StatusOr<size_t> MeasureCsvRecord(const TextBuffer& buffer,
                                        CsvDialect dialect);

arrow::csv::ParseOptions TidyCsvOptions();

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_CSV_RECORD_H_
