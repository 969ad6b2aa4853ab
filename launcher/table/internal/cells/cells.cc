#include "tine/launcher/table/internal/cells/cells.h"

#include <array>
#include <utility>

#include "arrow/array/array_binary.h"
#include "arrow/array/array_dict.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/concatenate.h"
#include "arrow/compute/cast.h"
#include "arrow/extension_type.h"
#include "arrow/record_batch.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/adapters/internal/arrow_status.h"

namespace tine::internal::table {
namespace {

using arrow::Type;

template <typename ListArray>
Cells ElementsOf(const arrow::Array& array, int64_t index) {
  const auto& lists = static_cast<const ListArray&>(array);
  return {lists.values().get(), lists.value_offset(index),
          lists.value_length(index)};
}

auto TypePairs() {
  return std::to_array<std::pair<DType, TypePtr>>({
      {DType::kFloat32, arrow::float32()},
      {DType::kFloat64, arrow::float64()},
      {DType::kFloat16, arrow::float16()},
      {DType::kInt8, arrow::int8()},
      {DType::kInt16, arrow::int16()},
      {DType::kInt32, arrow::int32()},
      {DType::kInt64, arrow::int64()},
      {DType::kUInt8, arrow::uint8()},
      {DType::kUInt16, arrow::uint16()},
      {DType::kUInt32, arrow::uint32()},
      {DType::kUInt64, arrow::uint64()},
      {DType::kBool, arrow::boolean()},
  });
}

}  // namespace

std::optional<Cells> ListAt(const arrow::Array& array, int64_t index) {
  switch (array.type_id()) {
    case Type::LIST:
    case Type::MAP:
      return ElementsOf<arrow::ListArray>(array, index);
    case Type::LARGE_LIST:
      return ElementsOf<arrow::LargeListArray>(array, index);
    case Type::FIXED_SIZE_LIST:
      return ElementsOf<arrow::FixedSizeListArray>(array, index);
    case Type::LIST_VIEW:
      return ElementsOf<arrow::ListViewArray>(array, index);
    case Type::LARGE_LIST_VIEW:
      return ElementsOf<arrow::LargeListViewArray>(array, index);
    default:
      return std::nullopt;
  }
}

std::optional<std::string_view> BytesAt(const arrow::Array& array,
                                        int64_t index) {
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY:
      return static_cast<const arrow::BinaryArray&>(array).GetView(index);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return static_cast<const arrow::LargeBinaryArray&>(array).GetView(index);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return static_cast<const arrow::BinaryViewArray&>(array).GetView(index);
    case Type::FIXED_SIZE_BINARY:
      return FixedWidthBytes({&array, index, 1});
    default:
      return std::nullopt;
  }
}

std::optional<std::string_view> FixedWidthBytes(Cells cells) {
  const arrow::ArrayData& data = *cells.array->data();
  const Type::type id = data.type->id();
  if (id == Type::BOOL ||
      !(arrow::is_primitive(id) || arrow::is_fixed_size_binary(id))) {
    return std::nullopt;
  }
  const int64_t width = data.type->byte_width();
  return std::string_view(
      data.GetValues<char>(1, (data.offset + cells.begin) * width),
      cells.count * width);
}

Cells Underlying(const arrow::Array& array, int64_t index) {
  if (array.type_id() == Type::EXTENSION) {
    return Underlying(
        *static_cast<const arrow::ExtensionArray&>(array).storage(), index);
  }
  if (array.type_id() == Type::DICTIONARY && array.IsValid(index)) {
    const auto& encoded = static_cast<const arrow::DictionaryArray&>(array);
    return Underlying(*encoded.dictionary(), encoded.GetValueIndex(index));
  }
  return {&array, index, 1};
}

absl::StatusOr<ArrayPtr> CastTo(const ArrayPtr& array, const TypePtr& type) {
  if (array->type()->Equals(*type)) return array;
  return FromArrow(arrow::compute::Cast(*array, type));
}

absl::StatusOr<ArrayPtr> InPlainLayout(const ArrayPtr& array) {
  const Type::type id = array->type_id();
  if (id == Type::DICTIONARY) {
    const auto& type =
        static_cast<const arrow::DictionaryType&>(*array->type());
    TINE_ASSIGN_OR_RETURN(const ArrayPtr values,
                          CastTo(array, type.value_type()));
    return InPlainLayout(values);
  }
  if (!arrow::is_large_binary_like(id) && !arrow::is_binary_view_like(id)) {
    return array;
  }
  // A copy, since the offsets of a slice may not fit into 32 bits.
  TINE_ASSIGN_OR_RETURN(const ArrayPtr copy,
                        FromArrow(arrow::Concatenate({array})));
  const bool is_text = id == Type::LARGE_STRING || id == Type::STRING_VIEW;
  return CastTo(copy, is_text ? arrow::utf8() : arrow::binary());
}

absl::StatusOr<BatchPtr> Concatenate(const arrow::RecordBatchVector& batches) {
  if (batches.size() == 1) return batches[0];
  return FromArrow(arrow::ConcatenateRecordBatches(batches));
}

TypePtr ArrowTypeOf(DType dtype) {
  for (const auto& [ours, theirs] : TypePairs()) {
    if (ours == dtype) return theirs;
  }
  return nullptr;
}

std::optional<DType> DTypeFor(const arrow::DataType& type) {
  for (const auto& [ours, theirs] : TypePairs()) {
    if (theirs->id() == type.id()) return ours;
  }
  return std::nullopt;
}

}  // namespace tine::internal::table
