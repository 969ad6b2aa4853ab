// Looking into Arrow's columns, whichever of their many layouts they have.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_CELLS_CELLS_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_CELLS_CELLS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "arrow/type_fwd.h"
#include "tine/core/tensor/dtype.h"

namespace tine::internal::table {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using BatchPtr = std::shared_ptr<arrow::RecordBatch>;
using TypePtr = std::shared_ptr<arrow::DataType>;

// A run of an array's cells.
struct Cells {
  const arrow::Array* array = nullptr;
  int64_t begin = 0;
  int64_t count = 0;
};

// The elements of a cell, if the array holds any kind of list or map.
std::optional<Cells> ListAt(const arrow::Array& array, int64_t index);
// The contents of a cell, if the array holds any kind of string or binary.
std::optional<std::string_view> BytesAt(const arrow::Array& array,
                                        int64_t index);
// The memory of cells, if each takes the same whole number of bytes.
std::optional<std::string_view> FixedWidthBytes(Cells cells);
// The cell that a dictionary's or an extension type's cell stands for, or else
// that cell itself.
Cells Underlying(const arrow::Array& array, int64_t index);

// `array` as `type`. An error if a value would change.
absl::StatusOr<ArrayPtr> CastTo(const ArrayPtr& array, const TypePtr& type);
// The same values with no dictionary, and with text as utf8 and bytes as
// binary. Which layout a file has depends only on the program that wrote it.
absl::StatusOr<ArrayPtr> InPlainLayout(const ArrayPtr& array);
// One batch with the rows of all, of which there is at least one.
absl::StatusOr<BatchPtr> Concatenate(const arrow::RecordBatchVector& batches);

// Between the element types of tensors and Arrow's; null or absent where the
// other has no match.
TypePtr ArrowTypeOf(DType dtype);
std::optional<DType> DTypeFor(const arrow::DataType& type);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_CELLS_CELLS_H_
