#include "tine/launcher/table/internal/write/result_columns.h"

#include <cstddef>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "arrow/array/array_base.h"
#include "arrow/extension_type.h"
#include "arrow/record_batch.h"
#include "arrow/type_traits.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal::table {
namespace {

std::string Describe(const arrow::Schema& schema) {
  std::vector<std::string> fields;
  for (const auto& field : schema.fields()) fields.push_back(field->ToString());
  return Printable(absl::StrCat("(", absl::StrJoin(fields, ", "), ")"));
}

}  // namespace

absl::StatusOr<BatchPtr> ResultColumns::Accept(const BatchPtr& results) {
  arrow::FieldVector fields;
  arrow::ArrayVector columns;
  for (int i = 0; i < results->num_columns(); ++i) {
    const std::string& name = results->column_name(i);
    if (!id_column_.empty() && name == id_column_) continue;
    TINE_ASSIGN_OR_RETURN(ArrayPtr column, InPlainLayout(results->column(i)));
    if (column->type_id() == arrow::Type::EXTENSION) {
      column = static_cast<const arrow::ExtensionArray&>(*column).storage();
    }
    fields.push_back(arrow::field(name, column->type()));
    columns.push_back(std::move(column));
  }
  const auto schema = arrow::schema(std::move(fields));
  if (schema_ == nullptr) {
    TINE_RETURN_IF_ERROR(CheckFirst(*schema));
    schema_ = schema;
  } else if (!schema->Equals(*schema_)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The function gave the columns ", Describe(*schema_), " and later ",
        Describe(*schema),
        ". They must be the same in every call. If the function has changed, "
        "delete ",
        what_to_delete_));
  }
  if (format_ == OutputFormat::kNpy) {
    TINE_RETURN_IF_ERROR(
        CheckShapes({columns[0].get(), 0, columns[0]->length()}, 0));
  }
  return arrow::RecordBatch::Make(schema_, results->num_rows(),
                                  std::move(columns));
}

absl::Status ResultColumns::CheckFirst(const arrow::Schema& schema) {
  const auto refuse = [&](std::string_view reason) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The function gave the columns ", Describe(schema), ". ", reason));
  };
  if (schema.num_fields() == 0) {
    return refuse("It must give one besides the id column");
  }
  if (format_ != OutputFormat::kNpy) {
    std::set<std::string> names = {std::string(kErrorColumn)};
    for (const std::string& name : schema.field_names()) {
      if (names.insert(name).second) continue;
      return refuse(
          "Their names must differ, and none may be \"error\", which the job "
          "adds");
    }
    return absl::OkStatus();
  }
  const arrow::DataType* element = schema.field(0)->type().get();
  size_t depth = 0;
  for (; arrow::is_list(element->id()) || arrow::is_list_view(element->id());
       ++depth) {
    element = element->field(0)->type().get();
  }
  const std::optional<DType> dtype = DTypeFor(*element);
  if (schema.num_fields() > 1 || !dtype) {
    return refuse(
        "An .npy file holds just one, of numbers or lists of them. Name a "
        ".parquet or .jsonl output");
  }
  dtype_ = *dtype;
  lengths_.resize(depth);
  return absl::OkStatus();
}

absl::Status ResultColumns::CheckShapes(Cells cells, size_t depth) {
  if (depth == lengths_.size() && cells.array->null_count() == 0) {
    return absl::OkStatus();
  }
  for (int64_t i = cells.begin; i < cells.begin + cells.count; ++i) {
    if (cells.array->IsNull(i)) {
      has_nulls_ = true;
    } else if (const std::optional<Cells> list = ListAt(*cells.array, i)) {
      const int64_t length = lengths_[depth].value_or(list->count);
      if (length != list->count) {
        return absl::InvalidArgumentError(absl::StrCat(
            "The function gave a list of ", length, " and later one of ",
            list->count,
            ". The rows of an .npy file have one shape. Name a .parquet or "
            ".jsonl output"));
      }
      lengths_[depth] = length;
      TINE_RETURN_IF_ERROR(CheckShapes(*list, depth + 1));
    }
  }
  return absl::OkStatus();
}

NpyLayout ResultColumns::npy_layout() const {
  NpyLayout layout{.dtype = dtype_, .has_nulls = has_nulls_};
  for (const std::optional<int64_t>& length : lengths_) {
    layout.row_shape.push_back(length.value_or(1));
  }
  return layout;
}

}  // namespace tine::internal::table
