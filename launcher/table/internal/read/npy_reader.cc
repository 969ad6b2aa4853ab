#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/util.h"
#include "arrow/buffer.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/table/internal/read/reader.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/launcher/table/limits.h"
#include "tine/serialization/formats/internal/npy_rows.h"

namespace tine::internal::table {
namespace {

// A contiguous tensor as a column, with a fixed-size list for each dimension
// after the first.
absl::StatusOr<ArrayPtr> ColumnOf(const Tensor& tensor) {
  const TypePtr type = ArrowTypeOf(tensor.dtype());
  // Arrow packs booleans into bits, which the cast below does.
  const TypePtr stored = tensor.dtype() == DType::kBool ? arrow::uint8() : type;
  const auto bytes = arrow::Buffer::FromString(std::string(
      static_cast<const char*>(tensor.raw_data()), tensor.nbytes()));
  TINE_ASSIGN_OR_RETURN(ArrayPtr column,
                        CastTo(arrow::MakeArray(arrow::ArrayData::Make(
                                   stored, tensor.size(), {nullptr, bytes}, 0)),
                               type));
  for (int dim = tensor.rank() - 1; dim > 0; --dim) {
    const auto size = static_cast<int32_t>(tensor.shape()[dim]);
    column = std::make_shared<arrow::FixedSizeListArray>(
        arrow::fixed_size_list(column->type(), size), column->length() / size,
        column);
  }
  return column;
}

class NpyReader final : public TableReader {
 public:
  NpyReader(InputFile file, NpyArray array, Selection selection,
            int64_t chunk_rows)
      : file_(std::move(file)),
        array_(std::move(array)),
        selection_(std::move(selection)),
        chunk_rows_(chunk_rows) {}

  absl::StatusOr<std::optional<Rows>> Next() override {
    const int64_t count = std::min(chunk_rows_, array_.header.shape[0] - next_);
    if (count == 0) return std::nullopt;
    TINE_ASSIGN_OR_RETURN(const Tensor rows,
                          ReadNpyRows(file_, array_, next_, count));
    next_ += count;
    return AssembleRows(selection_,
                        [&](int /*position*/) { return ColumnOf(rows); });
  }

 private:
  InputFile file_;
  NpyArray array_;
  Selection selection_;
  int64_t chunk_rows_;
  int64_t next_ = 0;
};

}  // namespace

OpenedReader OpenNpy(InputFile file, const WantedColumns& wanted) {
  TINE_ASSIGN_OR_RETURN(NpyArray array, FindNpyArray(file));
  const Dims shape = array.header.shape;
  if (!shape.empty() && shape[0] == 0) return nullptr;
  const size_t row_bytes =
      shape.empty() ? 0 : (file.size - array.offset) / shape[0];
  if (row_bytes == 0) {
    return absl::InvalidArgumentError(
        "The array is a single number, or its rows are empty. Save one with a "
        "row for each input");
  }
  // Every row would fail.
  if (row_bytes > kMaxTableRowBytes) return RowTooLarge();
  const std::string name =
      wanted.columns.size() == 1 ? wanted.columns[0] : "values";
  TINE_ASSIGN_OR_RETURN(Selection selection, SelectColumns({name}, wanted));
  const int64_t chunk_rows = std::clamp<int64_t>(
      kChunkBytes / static_cast<int64_t>(row_bytes), 1, kChunkRows);
  return std::make_unique<NpyReader>(std::move(file), std::move(array),
                                     std::move(selection), chunk_rows);
}

}  // namespace tine::internal::table
