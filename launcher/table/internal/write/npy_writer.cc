#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "arrow/array/array_primitive.h"
#include "arrow/record_batch.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/table/internal/write/writer.h"
#include "tine/serialization/formats/internal/npy_rows.h"

namespace tine::internal::table {
namespace {

std::string_view BytesOf(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw_data()), tensor.nbytes()};
}

DType WrittenType(const NpyLayout& layout) {
  const bool has_nan = layout.dtype == DType::kFloat16 ||
                       layout.dtype == DType::kFloat32 ||
                       layout.dtype == DType::kFloat64;
  return layout.has_nulls && !has_nan ? DType::kFloat64 : layout.dtype;
}

class NpyWriter final : public TableWriter {
 public:
  NpyWriter(AtomicFile& file, NpyLayout layout, std::string nan)
      : file_(file), layout_(std::move(layout)), nan_(std::move(nan)) {}

  absl::Status Write(const BatchPtr& rows) override {
    // With no result at all, the only column is that of the errors.
    if (rows->num_columns() == 1) return WriteNans(rows->num_rows());
    const ArrayPtr column = rows->column(0);
    return WriteCells({column.get(), 0, column->length()}, 0);
  }

  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  absl::Status WriteCells(Cells cells, size_t depth) {
    const std::vector<int64_t>& shape = layout_.row_shape;
    if (depth == shape.size() && cells.array->null_count() == 0) {
      return WriteNumbers(cells);
    }
    int64_t numbers_in_cell = 1;
    for (size_t i = depth; i < shape.size(); ++i) numbers_in_cell *= shape[i];
    for (int64_t i = cells.begin; i < cells.begin + cells.count; ++i) {
      if (cells.array->IsNull(i)) {
        TINE_RETURN_IF_ERROR(WriteNans(numbers_in_cell));
      } else if (const std::optional<Cells> list = ListAt(*cells.array, i)) {
        TINE_RETURN_IF_ERROR(WriteCells(*list, depth + 1));
      } else {
        TINE_RETURN_IF_ERROR(WriteNumbers({cells.array, i, 1}));
      }
    }
    return absl::OkStatus();
  }

  absl::Status WriteNumbers(Cells cells) {
    std::string unpacked;
    if (layout_.dtype == DType::kBool) {
      const auto& bits = static_cast<const arrow::BooleanArray&>(*cells.array);
      for (int64_t i = 0; i < cells.count; ++i) {
        unpacked += static_cast<char>(bits.Value(cells.begin + i));
      }
    }
    const std::string_view bytes = FixedWidthBytes(cells).value_or(unpacked);
    if (WrittenType(layout_) == layout_.dtype) return file_.Write(bytes);
    TINE_ASSIGN_OR_RETURN(
        const Tensor numbers,
        Tensor::Wrap(const_cast<char*>(bytes.data()), {cells.count},
                     {.dtype = layout_.dtype, .writable = false}));
    TINE_ASSIGN_OR_RETURN(const Tensor floats,
                          numbers.Cast(WrittenType(layout_)));
    return file_.Write(BytesOf(floats));
  }

  absl::Status WriteNans(int64_t count) {
    for (int64_t i = 0; i < count; ++i) TINE_RETURN_IF_ERROR(file_.Write(nan_));
    return absl::OkStatus();
  }

  AtomicFile& file_;
  NpyLayout layout_;
  std::string nan_;  // The bytes of one, in the written type.
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableWriter>> MakeNpyWriter(AtomicFile& file,
                                                           NpyLayout layout) {
  std::vector<int64_t> shape = layout.row_shape;
  shape.insert(shape.begin(), layout.rows);
  TINE_ASSIGN_OR_RETURN(const std::string start,
                        EncodeNpyStart(WrittenType(layout), shape));
  TINE_RETURN_IF_ERROR(file.Write(start));
  TINE_ASSIGN_OR_RETURN(Tensor nan,
                        Tensor::FromValues<double>(
                            {1}, {std::numeric_limits<double>::quiet_NaN()}));
  TINE_ASSIGN_OR_RETURN(nan, nan.Cast(WrittenType(layout)));
  return std::make_unique<NpyWriter>(file, std::move(layout),
                                     std::string(BytesOf(nan)));
}

}  // namespace tine::internal::table
