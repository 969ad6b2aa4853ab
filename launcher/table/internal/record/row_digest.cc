#include "tine/launcher/table/internal/record/row_digest.h"

#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/array_primitive.h"
#include "arrow/record_batch.h"
#include "arrow/scalar.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/table/internal/cells/cells.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/launcher/table/limits.h"

namespace tine::internal::table {

RowDigester::RowDigester(const arrow::RecordBatch& rows)
    : columns_(rows.columns()) {
  std::string text;
  for (const auto& field : rows.schema()->fields()) {
    absl::StrAppend(&text, field->name(), ": ", field->type()->ToString(),
                    "\n");
  }
  schema_digest_ = batch::ShortDigest(text);
}

absl::StatusOr<uint64_t> RowDigester::Digest(int64_t row) {
  bytes_.clear();
  contents_size_ = 0;
  AppendCount(schema_digest_);
  for (const ArrayPtr& column : columns_) AppendCell(*column, row);
  if (contents_size_ > kMaxTableRowBytes) return RowTooLarge();
  return batch::ShortDigest(bytes_);
}

void RowDigester::AppendContents(const void* data, size_t size) {
  contents_size_ += size;
  if (contents_size_ > kMaxTableRowBytes) return;
  bytes_.append(static_cast<const char*>(data), size);
}

void RowDigester::AppendCount(uint64_t count) {
  bytes_.append(reinterpret_cast<const char*>(&count), sizeof(count));
}

void RowDigester::AppendCell(const arrow::Array& array, int64_t index) {
  if (contents_size_ > kMaxTableRowBytes) return;
  const Cells cell = Underlying(array, index);
  const arrow::Array& values = *cell.array;
  const bool valid = values.IsValid(cell.begin);
  bytes_ += static_cast<char>(valid);
  if (!valid) return;

  if (const auto number = FixedWidthBytes(cell)) {
    AppendContents(number->data(), number->size());
  } else if (const auto text = BytesAt(values, cell.begin)) {
    AppendCount(text->size());
    AppendContents(text->data(), text->size());
  } else if (const auto list = ListAt(values, cell.begin)) {
    AppendCount(list->count);
    const auto numbers = FixedWidthBytes(*list);
    const bool whole =
        numbers &&
        (list->array->null_count() == 0 ||
         list->array->Slice(list->begin, list->count)->null_count() == 0);
    bytes_ += static_cast<char>(whole);
    if (whole) return AppendContents(numbers->data(), numbers->size());
    for (int64_t i = 0; i < list->count; ++i) {
      AppendCell(*list->array, list->begin + i);
    }
  } else if (values.type_id() == arrow::Type::BOOL) {
    const bool value =
        static_cast<const arrow::BooleanArray&>(values).Value(cell.begin);
    AppendContents(&value, 1);
  } else if (values.type_id() == arrow::Type::STRUCT) {
    for (const ArrayPtr& field :
         static_cast<const arrow::StructArray&>(values).fields()) {
      AppendCell(*field, cell.begin);
    }
  } else {
    const auto scalar = values.GetScalar(cell.begin);
    const std::string shown = scalar.ok() ? (*scalar)->ToString() : "";
    AppendCount(shown.size());
    AppendContents(shown.data(), shown.size());
  }
}

}  // namespace tine::internal::table
