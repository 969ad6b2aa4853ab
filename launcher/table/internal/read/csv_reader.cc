#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "arrow/array/array_binary.h"
#include "arrow/array/builder_binary.h"
#include "arrow/csv/converter.h"
#include "arrow/csv/parser.h"
#include "arrow/record_batch.h"
#include "arrow/util/utf8.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/read/csv_header.h"
#include "tine/launcher/table/internal/read/csv_record.h"
#include "tine/launcher/table/internal/read/reader.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/launcher/table/limits.h"
#include "tine/serialization/adapters/internal/arrow_status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal::table {
namespace {

// The records of one chunk, ready for Arrow's parser.
struct TidyChunk {
  std::string text;
  std::vector<int64_t> lines;  // Where each record starts in the file.
  std::map<int64_t, absl::Status> errors;
};

absl::Status CheckRecord(const CsvRecord& record, const CsvHeader& header) {
  if (record.has_bad_quote) {
    return absl::InvalidArgumentError(
        "A quoted cell is not closed, or goes on after its closing quote. "
        "Write a quote inside a cell as \"\"");
  }
  if (record.has_zero_byte) {
    return absl::InvalidArgumentError(
        "The row holds a zero byte. Remove it, or save the file as UTF-8");
  }
  const size_t most = header.dialect.row_cells;
  if (record.cells >= header.names.size() && record.cells <= most &&
      record.filled_cells <= header.cells) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "The row has ", record.cells, record.cells == 1 ? " cell" : " cells",
      ", and the header ", std::min(header.cells, most),
      ". Put quotes around a cell that holds a delimiter or a line break"));
}

class CsvReader final : public TableReader {
 public:
  CsvReader(TextBuffer buffer, CsvHeader header, Selection selection)
      : buffer_(std::move(buffer)),
        header_(std::move(header)),
        selection_(std::move(selection)) {
    convert_options_.check_utf8 = false;  // It would fail a whole chunk.
  }

  absl::StatusOr<std::optional<Rows>> Next() override {
    TidyChunk chunk;
    while (std::ssize(chunk.lines) < kChunkRows &&
           std::ssize(chunk.text) < kChunkBytes &&
           !(buffer_.text().empty() && buffer_.reaches_end())) {
      TINE_RETURN_IF_ERROR(ReadRecord(chunk));
    }
    if (chunk.lines.empty()) return std::nullopt;
    return Parse(std::move(chunk));
  }

 private:
  size_t width() const { return header_.names.size(); }

  absl::Status ReadRecord(TidyChunk& chunk) {
    const size_t start = chunk.text.size();
    const int64_t line = buffer_.line();
    const auto scan = [&](std::string_view text, bool more_follows) {
      return ScanCsvRecord(text, more_follows, header_.dialect, width(),
                           chunk.text);
    };
    std::optional<CsvRecord> record;
    while (!(record = scan(buffer_.text(), !buffer_.reaches_end())) &&
           buffer_.can_grow()) {
      TINE_RETURN_IF_ERROR(buffer_.ReadMore());
    }
    if (!record) {
      // Only the rest of the file tells a huge cell from an unclosed quote.
      TINE_ASSIGN_OR_RETURN(const size_t length,
                            MeasureCsvRecord(buffer_, header_.dialect));
      record = scan(buffer_.text().substr(0, length), /*more_follows=*/false)
                   .value_or(CsvRecord());
      record->length = length;
    }
    const bool too_large = record->length > kMaxTableRowBytes;
    TINE_RETURN_IF_ERROR(buffer_.SkipLine(record->length));
    if (record->is_blank() && !too_large) {
      chunk.text.resize(start);
      return absl::OkStatus();
    }
    absl::Status status =
        too_large ? RowTooLarge() : CheckRecord(*record, header_);
    if (!status.ok()) chunk.errors[std::ssize(chunk.lines)] = std::move(status);
    chunk.lines.push_back(line);
    return absl::OkStatus();
  }

  absl::StatusOr<Rows> Parse(TidyChunk chunk) const {
    arrow::csv::BlockParser parser(TidyCsvOptions(),
                                   static_cast<int32_t>(width()),
                                   /*first_row=*/-1, kChunkRows);
    uint32_t parsed = 0;
    TINE_RETURN_IF_ERROR(FromArrow(parser.ParseFinal(chunk.text, &parsed)));
    TINE_ASSIGN_OR_RETURN(const auto converter,
                          FromArrow(arrow::csv::Converter::Make(
                              arrow::utf8(), convert_options_)));
    TINE_ASSIGN_OR_RETURN(
        Rows rows, AssembleRows(selection_, [&](int position) {
          return FromArrow(converter->Convert(parser, position));
        }));
    if (rows.ids != nullptr) {
      TINE_ASSIGN_OR_RETURN(rows.ids, CertainIds(*rows.ids, chunk));
    }
    for (int i = 0; i < rows.columns->num_columns(); ++i) {
      const ArrayPtr column = rows.columns->column(i);
      for (int64_t row = 0; row < column->length(); ++row) {
        CheckUtf8(*column, row, selection_.columns[i], chunk);
      }
    }
    for (const auto& [row, error] : chunk.errors) {
      rows.errors[row] =
          WithContext(error, absl::StrCat("Line ", chunk.lines[row]));
    }
    return rows;
  }

  // Fails the row, and returns false, unless its cell is UTF-8.
  bool CheckUtf8(const arrow::Array& column, int64_t row, int position,
                 TidyChunk& chunk) const {
    const auto& texts = static_cast<const arrow::StringArray&>(column);
    if (arrow::util::ValidateUTF8(texts.GetView(row))) return true;
    chunk.errors.emplace(
        row, absl::InvalidArgumentError(
                 absl::StrCat("The column ", Excerpt(header_.names[position]),
                              " is not UTF-8. Save the file as UTF-8")));
    return false;
  }

  // In a malformed record, any cell but the first may be another column's.
  absl::StatusOr<ArrayPtr> CertainIds(const arrow::Array& ids,
                                      TidyChunk& chunk) const {
    const int position = selection_.id.value_or(0);
    arrow::StringBuilder certain;
    for (int64_t row = 0; row < ids.length(); ++row) {
      const auto id = static_cast<const arrow::StringArray&>(ids).GetView(row);
      const bool in_doubt = chunk.errors.contains(row) &&
                            (position > 0 || width() == 1 || id.empty());
      TINE_RETURN_IF_ERROR(
          FromArrow(in_doubt || !CheckUtf8(ids, row, position, chunk)
                        ? certain.AppendNull()
                        : certain.Append(id)));
    }
    return FromArrow(certain.Finish());
  }

  TextBuffer buffer_;
  CsvHeader header_;
  Selection selection_;
  arrow::csv::ConvertOptions convert_options_ =
      arrow::csv::ConvertOptions::Defaults();
};

}  // namespace

OpenedReader OpenCsv(InputFile file, const WantedColumns& wanted) {
  arrow::util::InitializeUTF8();
  TINE_ASSIGN_OR_RETURN(TextBuffer buffer, TextBuffer::Open(std::move(file)));
  if (buffer.reaches_end() &&
      absl::StripAsciiWhitespace(buffer.text()).empty()) {
    return nullptr;
  }
  if (buffer.text().starts_with("{\"")) {
    return absl::DataLossError("This is JSON. Name it .jsonl");
  }
  TINE_ASSIGN_OR_RETURN(
      CsvHeader header,
      FindCsvHeader(buffer.text(), !buffer.reaches_end(), wanted.AllNames()));
  TINE_ASSIGN_OR_RETURN(Selection selection,
                        SelectColumns(header.names, wanted));
  for (const std::string& name : selection.names) {
    if (arrow::util::ValidateUTF8(name)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "The name ", Excerpt(name), " is not UTF-8. Save the file as UTF-8"));
  }
  buffer.Consume(header.end);
  return std::make_unique<CsvReader>(std::move(buffer), std::move(header),
                                     std::move(selection));
}

}  // namespace tine::internal::table
