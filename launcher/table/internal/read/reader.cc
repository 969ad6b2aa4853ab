#include "tine/launcher/table/internal/read/reader.h"

#include <cstddef>
#include <utility>

#include "arrow/array/array_base.h"
#include "arrow/record_batch.h"
#include "arrow/type.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal::table {

absl::StatusOr<Rows> AssembleRows(
    const Selection& selection,
    absl::FunctionRef<absl::StatusOr<ArrayPtr>(int position)> column_at) {
  std::map<int, ArrayPtr> arrays;
  for (const int position : selection.Positions()) {
    TINE_ASSIGN_OR_RETURN(const ArrayPtr array, column_at(position));
    TINE_ASSIGN_OR_RETURN(arrays[position], InPlainLayout(array));
  }
  arrow::FieldVector fields;
  arrow::ArrayVector columns;
  for (size_t i = 0; i < selection.columns.size(); ++i) {
    columns.push_back(arrays[selection.columns[i]]);
    fields.push_back(arrow::field(selection.names[i], columns[i]->type()));
  }
  const int64_t count = columns[0]->length();
  return Rows{.columns = arrow::RecordBatch::Make(
                  arrow::schema(std::move(fields)), count, std::move(columns)),
              .ids = selection.id ? arrays[*selection.id] : nullptr};
}

}  // namespace tine::internal::table
