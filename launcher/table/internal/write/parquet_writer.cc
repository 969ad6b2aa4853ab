#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/builder_primitive.h"
#include "arrow/io/interfaces.h"
#include "arrow/record_batch.h"
#include "arrow/util/byte_size.h"
#include "parquet/arrow/writer.h"
#include "parquet/properties.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/write/writer.h"
#include "tine/serialization/adapters/internal/arrow_status.h"

namespace tine::internal::table {
namespace {

// The writer holds a row group in memory until it is whole.
constexpr int64_t kRowGroupBytes = 16 << 20;

class FileSink final : public arrow::io::OutputStream {
 public:
  explicit FileSink(AtomicFile& file) : file_(file) {}

  // The first failure, with the code and the remedy that Arrow would drop.
  const absl::Status& status() const { return status_; }

  using OutputStream::Write;
  arrow::Status Write(const void* data, int64_t count) override {
    status_.Update(file_.Write(
        {static_cast<const char*>(data), static_cast<size_t>(count)}));
    size_ += count;
    return status_.ok() ? arrow::Status::OK()
                        : arrow::Status::IOError(status_.message());
  }
  arrow::Result<int64_t> Tell() const override { return size_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  AtomicFile& file_;
  absl::Status status_;
  int64_t size_ = 0;
};

arrow::Result<ArrayPtr> WithPlainLists(const ArrayPtr& array);

template <typename Lists>
arrow::Result<ArrayPtr> ToPlainList(const arrow::Array& array) {
  const auto& lists = static_cast<const Lists&>(array);
  // This leaves out the elements under a null.
  ARROW_ASSIGN_OR_RAISE(ArrayPtr values,
                        lists.Flatten(arrow::default_memory_pool()));
  ARROW_ASSIGN_OR_RAISE(values, WithPlainLists(values));
  // A null offset makes a null list.
  arrow::Int32Builder builder;
  int32_t end = 0;
  for (int64_t i = 0; i < lists.length(); ++i) {
    ARROW_RETURN_NOT_OK(lists.IsNull(i) ? builder.AppendNull()
                                        : builder.Append(end));
    if (lists.IsValid(i)) end += static_cast<int32_t>(lists.value_length(i));
  }
  ARROW_RETURN_NOT_OK(builder.Append(end));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr offsets, builder.Finish());
  return arrow::ListArray::FromArrays(*offsets, *values);
}

// Parquet stores every kind of list alike, but notes which it was, and many
// releases of pyarrow then cannot read a fixed-size list that is null.
arrow::Result<ArrayPtr> WithPlainLists(const ArrayPtr& array) {
  switch (array->type_id()) {
    case arrow::Type::FIXED_SIZE_LIST:
      return ToPlainList<arrow::FixedSizeListArray>(*array);
    case arrow::Type::LIST:
      return ToPlainList<arrow::ListArray>(*array);
    case arrow::Type::LARGE_LIST:
      return ToPlainList<arrow::LargeListArray>(*array);
    case arrow::Type::STRUCT:
      break;
    default:
      return array;
  }
  const auto& structs = static_cast<const arrow::StructArray&>(*array);
  ARROW_ASSIGN_OR_RAISE(arrow::ArrayVector children, structs.Flatten());
  arrow::FieldVector fields;
  for (ArrayPtr& child : children) {
    ARROW_ASSIGN_OR_RAISE(child, WithPlainLists(child));
    fields.push_back(arrow::field(
        array->type()->fields()[fields.size()]->name(), child->type()));
  }
  arrow::TypedBufferBuilder<bool> valid;
  for (int64_t i = 0; i < array->length(); ++i) {
    ARROW_RETURN_NOT_OK(valid.Append(array->IsValid(i)));
  }
  ARROW_ASSIGN_OR_RAISE(auto bitmap, valid.Finish());
  return std::make_shared<arrow::StructArray>(
      arrow::struct_(fields), array->length(), children, std::move(bitmap));
}

class ParquetWriter final : public TableWriter {
 public:
  explicit ParquetWriter(AtomicFile& file)
      : sink_(std::make_shared<FileSink>(file)) {}

  absl::Status Write(const BatchPtr& rows) override {
    return Outcome(WriteRows(*rows));
  }
  absl::Status Finish() override { return Outcome(writer_->Close()); }

 private:
  absl::Status Outcome(const arrow::Status& status) const {
    if (status.ok() || !sink_->status().ok()) return sink_->status();
    return WithContext(FromArrow(status),
                       "Cannot write the results as Parquet");
  }

  arrow::Status WriteRows(const arrow::RecordBatch& rows) {
    arrow::FieldVector fields;
    arrow::ArrayVector columns;
    for (int i = 0; i < rows.num_columns(); ++i) {
      ARROW_ASSIGN_OR_RAISE(ArrayPtr column, WithPlainLists(rows.column(i)));
      fields.push_back(arrow::field(rows.column_name(i), column->type()));
      columns.push_back(std::move(column));
    }
    const BatchPtr plain = arrow::RecordBatch::Make(
        arrow::schema(std::move(fields)), rows.num_rows(), std::move(columns));
    if (writer_ == nullptr) ARROW_RETURN_NOT_OK(Open(*plain->schema()));
    try {
      if (bytes_in_group_ >= kRowGroupBytes) {
        ARROW_RETURN_NOT_OK(writer_->NewBufferedRowGroup());
        bytes_in_group_ = 0;
      }
      bytes_in_group_ += arrow::util::ReferencedBufferSize(*plain).ValueOr(
          arrow::util::TotalBufferSize(*plain));
      return writer_->WriteRecordBatch(*plain);
    } catch (const parquet::ParquetException& exception) {
      return arrow::Status::IOError(exception.what());
    }
  }

  arrow::Status Open(const arrow::Schema& schema) {
    return parquet::arrow::FileWriter::Open(
               schema, arrow::default_memory_pool(), sink_,
               parquet::WriterProperties::Builder()
                   .compression(parquet::Compression::SNAPPY)
                   ->build(),
               parquet::ArrowWriterProperties::Builder()
                   .set_use_threads(false)
                   ->store_schema()
                   ->build())
        .Value(&writer_);
  }

  std::shared_ptr<FileSink> sink_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;  // Null at first.
  int64_t bytes_in_group_ = 0;
};

}  // namespace

std::unique_ptr<TableWriter> MakeParquetWriter(AtomicFile& file) {
  return std::make_unique<ParquetWriter>(file);
}

}  // namespace tine::internal::table
