// The readers of Parquet and of Arrow IPC, which both give record batches.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "arrow/io/interfaces.h"
#include "arrow/ipc/reader.h"
#include "arrow/record_batch.h"
#include "parquet/arrow/reader.h"
#include "parquet/arrow/schema.h"
#include "parquet/metadata.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/read/arrow_file.h"
#include "tine/launcher/table/internal/read/reader.h"
#include "tine/serialization/adapters/internal/arrow_status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal::table {
namespace {

// Gives the selected columns in the file's order, or null at the end.
using NextBatch = absl::AnyInvocable<arrow::Result<BatchPtr>()>;

template <typename T>
absl::StatusOr<T> OrDamaged(arrow::Result<T> result) {
  absl::StatusOr<T> converted = FromArrow(std::move(result));
  if (converted.ok() || absl::IsUnimplemented(converted.status())) {
    return converted;
  }
  return absl::DataLossError(absl::StrCat(
      "The file is damaged, unfinished or not of the kind that its name says. "
      "Download or write it again. Arrow says: ",
      converted.status().message()));
}

class BatchReader final : public TableReader {
 public:
  BatchReader(Selection selection, NextBatch next)
      : selection_(std::move(selection)), next_(std::move(next)) {}

  absl::StatusOr<std::optional<Rows>> Next() override {
    if (batch_ == nullptr || next_row_ >= batch_->num_rows()) {
      batch_ = nullptr;
      TINE_ASSIGN_OR_RETURN(batch_, OrDamaged(next_()));
      if (batch_ == nullptr) return std::nullopt;
      next_row_ = 0;
    }
    // An IPC file may be one huge batch, which should not be converted whole.
    const BatchPtr rows = batch_->Slice(next_row_, kChunkRows);
    next_row_ += rows->num_rows();
    int next_column = 0;
    return AssembleRows(selection_, [&](int /*position*/) {
      return rows->column(next_column++);
    });
  }

 private:
  Selection selection_;
  NextBatch next_;
  BatchPtr batch_;
  int64_t next_row_ = 0;  // In `batch_`.
};

// Whether the file starts with `magic`. Fails if it is of a known other kind.
absl::StatusOr<bool> StartsWith(const InputFile& file, std::string_view magic) {
  std::string start(std::min(file.size, kDiagnosisBytes), '\0');
  TINE_RETURN_IF_ERROR(file.ReadAt(0, start.size(), start.data()));
  if (start.starts_with(magic)) return true;
  if (!LooksLikeJsonObject(start)) {
    TINE_RETURN_IF_ERROR(RefuseOtherKinds(start));
  }
  return false;
}

// Parquet numbers the leaves of nested columns.
void AddLeaves(const parquet::arrow::SchemaField& field,
               std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) AddLeaves(child, leaves);
}

int64_t RowsInChunk(const parquet::FileMetaData& metadata,
                    const std::vector<int>& leaves) {
  double widest_row = 1;
  for (int i = 0; i < metadata.num_row_groups(); ++i) {
    const auto group = metadata.RowGroup(i);
    double bytes = 0;
    for (const int leaf : leaves) {
      const auto column = group->ColumnChunk(leaf);
      // Encoded values may take far less room than they will in memory.
      bytes += std::max(static_cast<double>(column->total_uncompressed_size()),
                        static_cast<double>(column->num_values()) * 8);
    }
    widest_row = std::max(
        widest_row,
        bytes / static_cast<double>(std::max<int64_t>(group->num_rows(), 1)));
  }
  return std::clamp(static_cast<int64_t>(kChunkBytes / widest_row), int64_t{1},
                    kChunkRows);
}

using ParquetFile = std::unique_ptr<parquet::arrow::FileReader>;

arrow::Result<ParquetFile> OpenParquetFile(InputFile file) {
  // These keep a whole row group out of memory, and Arrow's threads at rest.
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();
  properties.set_buffer_size(64 << 10);
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrow_properties(/*use_threads=*/false);
  arrow_properties.set_pre_buffer(false);

  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(AsArrowFile(std::move(file)), properties));
  return builder.properties(arrow_properties)->Build();
}

arrow::Result<NextBatch> StreamParquet(ParquetFile file,
                                       const std::vector<int>& positions) {
  std::vector<int> leaves;
  for (const int position : positions) {
    AddLeaves(file->manifest().schema_fields[position], leaves);
  }
  try {
    file->set_batch_size(
        RowsInChunk(*file->parquet_reader()->metadata(), leaves));
  } catch (const parquet::ParquetException& exception) {
    return arrow::Status::IOError(exception.what());
  }
  std::vector<int> groups(file->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  // In this order, since the batches must go before the file does.
  struct Stream {
    ParquetFile file;
    std::unique_ptr<arrow::RecordBatchReader> batches = nullptr;
  } stream{std::move(file)};
  ARROW_ASSIGN_OR_RAISE(stream.batches,
                        stream.file->GetRecordBatchReader(groups, leaves));
  return [stream = std::move(stream)]() -> arrow::Result<BatchPtr> {
    try {
      return stream.batches->Next();
    } catch (const parquet::ParquetException& exception) {
      return arrow::Status::IOError(exception.what());
    }
  };
}

struct IpcSource {
  std::shared_ptr<arrow::Schema> schema;
  NextBatch next;
};

// Reads the columns at `positions`, or all if that is empty.
arrow::Result<IpcSource> OpenIpc(InputFile file, bool has_footer,
                                 std::vector<int> positions) {
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  options.included_fields = std::move(positions);
  const auto source = AsArrowFile(std::move(file));
  if (!has_footer) {
    ARROW_ASSIGN_OR_RAISE(
        auto stream,
        arrow::ipc::RecordBatchStreamReader::Open(source, options));
    return IpcSource{stream->schema(), [stream] { return stream->Next(); }};
  }
  ARROW_ASSIGN_OR_RAISE(
      auto reader, arrow::ipc::RecordBatchFileReader::Open(source, options));
  return IpcSource{reader->schema(),
                   [reader, index = 0]() mutable -> arrow::Result<BatchPtr> {
                     if (index == reader->num_record_batches()) return nullptr;
                     return reader->ReadRecordBatch(index++);
                   }};
}

}  // namespace

OpenedReader OpenParquet(InputFile file, const WantedColumns& wanted) {
  TINE_RETURN_IF_ERROR(StartsWith(file, "PAR").status());
  TINE_ASSIGN_OR_RETURN(ParquetFile reader,
                        OrDamaged(OpenParquetFile(std::move(file))));
  std::vector<std::string> names;
  for (const auto& column : reader->manifest().schema_fields) {
    names.push_back(column.field->name());
  }
  TINE_ASSIGN_OR_RETURN(Selection selection, SelectColumns(names, wanted));
  TINE_ASSIGN_OR_RETURN(
      NextBatch next,
      OrDamaged(StreamParquet(std::move(reader), selection.Positions())));
  return std::make_unique<BatchReader>(std::move(selection), std::move(next));
}

OpenedReader OpenArrow(InputFile file, const WantedColumns& wanted) {
  TINE_ASSIGN_OR_RETURN(const bool has_footer, StartsWith(file, "ARROW1"));
  TINE_ASSIGN_OR_RETURN(const IpcSource whole,
                        OrDamaged(OpenIpc(file, has_footer, {})));
  TINE_ASSIGN_OR_RETURN(Selection selection,
                        SelectColumns(whole.schema->field_names(), wanted));
  TINE_ASSIGN_OR_RETURN(
      IpcSource part,
      OrDamaged(OpenIpc(std::move(file), has_footer, selection.Positions())));
  // Arrow's IPC reader takes the file's offsets on trust.
  auto next_valid =
      [next = std::move(part.next)]() mutable -> arrow::Result<BatchPtr> {
    ARROW_ASSIGN_OR_RAISE(BatchPtr batch, next());
    if (batch != nullptr) ARROW_RETURN_NOT_OK(batch->ValidateFull());
    return batch;
  };
  return std::make_unique<BatchReader>(std::move(selection),
                                       std::move(next_valid));
}

}  // namespace tine::internal::table
