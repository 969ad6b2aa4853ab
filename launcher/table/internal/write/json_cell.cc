#include "tine/launcher/table/internal/write/json_cell.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>
#include <type_traits>

#include "absl/strings/escaping.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/array_primitive.h"
#include "arrow/scalar.h"
#include "tine/core/tensor/dtype.h"
#include "tine/launcher/internal/json/quote.h"
#include "tine/launcher/table/internal/cells/cells.h"

namespace tine::internal::table {
namespace {

using arrow::Type;

template <typename T>
T ValueOf(Cells cell) {
  return cell.array->data()->GetValues<T>(1)[cell.begin];
}

template <typename T>
void AppendNumber(T number, std::string& json) {
  constexpr bool kIsFloat = std::is_floating_point_v<T>;
  if (kIsFloat && !std::isfinite(number)) {
    json += "null";
    return;
  }
  std::array<char, 32> buffer;
  const std::string_view text(
      buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr);
  json += text;
  // Or readers would infer a column of integers.
  if (kIsFloat && text.find_first_of(".e") == text.npos) json += ".0";
}

// Returns whether the cell is a number.
bool AppendIfNumber(Cells cell, std::string& json) {
  const auto append = [&](auto number) {
    AppendNumber(number, json);
    return true;
  };
  switch (cell.array->type_id()) {
    case Type::HALF_FLOAT:
      return append(Float16{ValueOf<uint16_t>(cell)}.ToFloat());
    case Type::FLOAT:
      return append(ValueOf<float>(cell));
    case Type::DOUBLE:
      return append(ValueOf<double>(cell));
    case Type::INT8:
      return append(ValueOf<int8_t>(cell));
    case Type::INT16:
      return append(ValueOf<int16_t>(cell));
    case Type::INT32:
      return append(ValueOf<int32_t>(cell));
    case Type::INT64:
      return append(ValueOf<int64_t>(cell));
    case Type::UINT8:
      return append(ValueOf<uint8_t>(cell));
    case Type::UINT16:
      return append(ValueOf<uint16_t>(cell));
    case Type::UINT32:
      return append(ValueOf<uint32_t>(cell));
    case Type::UINT64:
      return append(ValueOf<uint64_t>(cell));
    default:
      return false;
  }
}

void AppendList(Cells list, std::string& json) {
  json += '[';
  for (int64_t i = 0; i < list.count; ++i) {
    if (i > 0) json += ',';
    AppendJson(*list.array, list.begin + i, json);
  }
  json += ']';
}

void AppendStruct(const arrow::StructArray& array, int64_t index,
                  std::string& json) {
  json += '{';
  for (int i = 0; i < array.num_fields(); ++i) {
    if (i > 0) json += ',';
    json += QuoteJson(array.type()->field(i)->name()) + ':';
    AppendJson(*array.field(i), index, json);
  }
  json += '}';
}

}  // namespace

void AppendJson(const arrow::Array& array, int64_t index, std::string& json) {
  const Cells cell = Underlying(array, index);
  const arrow::Array& values = *cell.array;
  const Type::type type = values.type_id();
  if (values.IsNull(cell.begin)) {
    json += "null";
  } else if (AppendIfNumber(cell, json)) {
    return;
  } else if (const auto list = ListAt(values, cell.begin)) {
    AppendList(*list, json);
  } else if (const auto bytes = BytesAt(values, cell.begin)) {
    const bool is_text = arrow::is_string(type) || type == Type::STRING_VIEW;
    json += is_text ? QuoteJson(*bytes) : QuoteJson(absl::Base64Escape(*bytes));
  } else if (type == Type::BOOL) {
    const auto& bits = static_cast<const arrow::BooleanArray&>(values);
    json += bits.Value(cell.begin) ? "true" : "false";
  } else if (type == Type::STRUCT) {
    AppendStruct(static_cast<const arrow::StructArray&>(values), cell.begin,
                 json);
  } else {
    const auto scalar = values.GetScalar(cell.begin);
    json += scalar.ok() ? QuoteJson((*scalar)->ToString()) : "null";
  }
}

}  // namespace tine::internal::table
