// The cells of Arrow columns as tensors or text, and tensors as a column.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_TABLE_CELLS_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_TABLE_CELLS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "arrow/type_fwd.h"
#include "tine/tine.h"

namespace onnx_batch {

// The errors of these two are clauses about the cell, such as "it is null".

// The cell is a number, nested lists of numbers, a fixed_shape_tensor, or text
// as for SplitNumberList. A number that an integer `dtype` cannot hold exactly
// is an error.
absl::StatusOr<tine::Tensor> CellAsTensor(const arrow::Array& column,
                                          int64_t row, tine::DType dtype);

absl::StatusOr<std::string> CellAsText(const arrow::Array& column, int64_t row);

// `cells` is not empty, and they have one dtype. Each axis becomes a list: one
// of fixed size if `fixed_axes` has true there. 16-bit floats become float32.
absl::StatusOr<std::shared_ptr<arrow::Array>> ColumnOf(
    const std::vector<tine::Tensor>& cells,
    const std::vector<bool>& fixed_axes);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_TABLE_CELLS_H_
