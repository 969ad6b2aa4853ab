#include "tine/launcher/table/internal/record/row_digest.h"

#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/array_primitive.h"
#include "arrow/array/array_run_end.h"
#include "arrow/record_batch.h"
#include "arrow/scalar.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/table/internal/cells/cells.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/launcher/table/limits.h"

namespace tine::internal::table {
namespace {

// The value that a cell of a union or of a run-end encoded array has.
std::optional<Cells> ValueWithin(const arrow::Array& array, int64_t index) {
  if (array.type_id() == arrow::Type::RUN_END_ENCODED) {
    using Runs = arrow::RunEndEncodedArray;
    const ArrayPtr cell = array.Slice(index, 1);
    return Cells{static_cast<const Runs&>(array).values().get(),
                 static_cast<const Runs&>(*cell).FindPhysicalOffset(), 1};
  }
  if (!arrow::is_union(array.type_id())) return std::nullopt;
  const auto& choices = static_cast<const arrow::UnionArray&>(array);
  return Cells{
      choices.field(choices.child_id(index)).get(),
      array.type_id() == arrow::Type::DENSE_UNION
          ? static_cast<const arrow::DenseUnionArray&>(array).value_offset(
                index)
          : index,
      1};
}

}  // namespace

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
  if (IsTooLarge()) return RowTooLarge();
  return batch::ShortDigest(bytes_);
}

// Nulls and empty values have no contents, and a tiny file can hold any number
// of them. So the marks and counts around the contents have the same limit.
bool RowDigester::IsTooLarge() const {
  return contents_size_ > kMaxTableRowBytes ||
         bytes_.size() > contents_size_ + kMaxTableRowBytes;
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
  if (IsTooLarge()) return;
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
    if (static_cast<size_t>(list->count) > kMaxTableRowBytes) {
      contents_size_ += list->count;
      return;
    }
    AppendCount(list->count);
    const auto numbers = FixedWidthBytes(*list);
    const bool whole =
        numbers &&
        (list->array->null_count() == 0 ||
         list->array->Slice(list->begin, list->count)->null_count() == 0);
    bytes_ += static_cast<char>(whole);
    if (whole) return AppendContents(numbers->data(), numbers->size());
    for (int64_t i = 0; i < list->count && !IsTooLarge(); ++i) {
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
    AppendAsText(values, cell.begin);
  }
}

void RowDigester::AppendAsText(const arrow::Array& array, int64_t index) {
  // Measures the value first, since Arrow makes text of any length.
  if (const std::optional<Cells> value = ValueWithin(array, index)) {
    const size_t size = bytes_.size();
    const size_t contents_size = contents_size_;
    AppendCell(*value->array, value->begin);
    if (IsTooLarge()) return;
    bytes_.resize(size);
    contents_size_ = contents_size;
  }
  const auto scalar = array.GetScalar(index);
  const std::string shown = scalar.ok() ? (*scalar)->ToString() : "";
  AppendCount(shown.size());
  AppendContents(shown.data(), shown.size());
}

}  // namespace tine::internal::table
