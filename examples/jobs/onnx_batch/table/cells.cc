#include "tine/examples/jobs/onnx_batch/table/cells.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "arrow/array.h"
#include "arrow/array/builder_binary.h"
#include "arrow/buffer.h"
#include "arrow/compute/cast.h"
#include "arrow/extension/fixed_shape_tensor.h"
#include "arrow/type_traits.h"
#include "tine/examples/jobs/onnx_batch/table/number_list.h"

namespace onnx_batch {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using arrow::Status;
using tine::DType;
using tine::Tensor;

// Arrow's messages may quote a whole cell.
template <typename T>
absl::StatusOr<T> FromArrow(arrow::Result<T> result) {
  if (result.ok()) return *std::move(result);
  return absl::InvalidArgumentError(
      absl::Utf8SafeCHexEscape(result.status().message().substr(0, 200)));
}

template <typename T>
arrow::Result<T> ToArrow(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  return Status::Invalid(result.status().message());
}

// The dtype in which the elements are kept in Arrow. Its booleans are bits.
DType StoredAs(DType dtype) {
  if (dtype == DType::kBool) return DType::kUInt8;
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 ? DType::kFloat32
                                                               : dtype;
}

std::shared_ptr<arrow::DataType> ArrowType(DType dtype) {
  const std::pair<DType, std::shared_ptr<arrow::DataType>> types[] = {
      {DType::kFloat64, arrow::float64()}, {DType::kInt8, arrow::int8()},
      {DType::kInt16, arrow::int16()},     {DType::kInt32, arrow::int32()},
      {DType::kInt64, arrow::int64()},     {DType::kUInt8, arrow::uint8()},
      {DType::kUInt16, arrow::uint16()},   {DType::kUInt32, arrow::uint32()},
      {DType::kUInt64, arrow::uint64()}};
  for (const auto& [stored, type] : types) {
    if (stored == StoredAs(dtype)) return type;
  }
  return arrow::float32();
}

bool IsText(const arrow::Array& array) {
  return arrow::is_string(array.type_id()) ||
         array.type_id() == arrow::Type::STRING_VIEW;
}

arrow::Result<std::string> TextOf(const ArrayPtr& cell) {
  if (cell->null_count() > 0) return Status::Invalid("it is null");
  // Some writers of Parquet do not mark their strings as such.
  if (!IsText(*cell) && !arrow::is_base_binary_like(cell->type_id())) {
    return Status::Invalid("it is of type ", *cell->type(), ", and not text");
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr text,
                        arrow::compute::Cast(*cell, arrow::utf8()));
  return static_cast<const arrow::StringArray&>(*text).GetString(0);
}

// A cell on its way from nested lists to one flat array.
struct Flattened {
  std::vector<int64_t> shape;
  ArrayPtr items;
};

template <typename Lists>
Status OpenLists(Flattened& cell) {
  const auto& lists = static_cast<const Lists&>(*cell.items);
  const int64_t size = lists.length() > 0 ? lists.value_length(0) : 0;
  for (int64_t i = 0; i < lists.length(); ++i) {
    if (lists.value_length(i) != size) {
      return Status::Invalid("its lists are of unequal length");
    }
  }
  cell.shape.push_back(size);
  return lists.Flatten().Value(&cell.items);
}

Status OpenExtension(Flattened& cell) {
  const std::shared_ptr<arrow::DataType> type = cell.items->type();
  cell.items = ArrayPtr(
      static_cast<const arrow::ExtensionArray&>(*cell.items).storage());
  const auto* tensor =
      dynamic_cast<const arrow::extension::FixedShapeTensorType*>(type.get());
  if (tensor == nullptr) return Status::OK();
  if (!std::ranges::is_sorted(tensor->permutation())) {
    return Status::Invalid(
        "its tensor is permuted; save it in row-major order");
  }
  ARROW_RETURN_NOT_OK(OpenLists<arrow::FixedSizeListArray>(cell));
  cell.shape.pop_back();
  cell.shape.insert(cell.shape.end(), tensor->shape().begin(),
                    tensor->shape().end());
  return Status::OK();
}

arrow::Result<Flattened> SplitText(const ArrayPtr& cell) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, TextOf(cell));
  ARROW_ASSIGN_OR_RAISE(const NumberList list, ToArrow(SplitNumberList(text)));
  arrow::StringBuilder numbers;
  for (const std::string_view number : list.numbers) {
    ARROW_RETURN_NOT_OK(numbers.Append(number));
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr items, numbers.Finish());
  return Flattened{list.shape, items};
}

arrow::Result<Flattened> Flatten(const ArrayPtr& whole) {
  if (IsText(*whole)) return SplitText(whole);
  for (Flattened cell = {{}, whole};;) {
    const arrow::Type::type type = cell.items->type_id();
    if (cell.items->null_count() > 0) {
      return Status::Invalid(cell.shape.empty() ? "it is" : "it holds a",
                             " null");
    }
    if (type == arrow::Type::LIST) {
      ARROW_RETURN_NOT_OK(OpenLists<arrow::ListArray>(cell));
    } else if (type == arrow::Type::LARGE_LIST) {
      ARROW_RETURN_NOT_OK(OpenLists<arrow::LargeListArray>(cell));
    } else if (type == arrow::Type::FIXED_SIZE_LIST) {
      ARROW_RETURN_NOT_OK(OpenLists<arrow::FixedSizeListArray>(cell));
    } else if (type == arrow::Type::EXTENSION) {
      ARROW_RETURN_NOT_OK(OpenExtension(cell));
    } else if (arrow::is_numeric(type) || arrow::is_decimal(type) ||
               type == arrow::Type::BOOL) {
      return cell;
    } else {
      return Status::Invalid("it holds ", *cell.items->type(),
                             ", and not numbers");
    }
  }
}

arrow::Result<Tensor> TensorOf(const ArrayPtr& whole, DType dtype) {
  ARROW_ASSIGN_OR_RAISE(Flattened cell, Flatten(whole));
  if (cell.items->length() == 0) {
    return ToArrow(Tensor::Empty(cell.shape, {.dtype = dtype}));
  }
  if (dtype == DType::kBool) {
    ARROW_ASSIGN_OR_RAISE(cell.items,
                          arrow::compute::Cast(*cell.items, arrow::boolean()));
  }
  const auto type = ArrowType(dtype);
  auto options = arrow::compute::CastOptions::Safe();
  options.allow_float_truncate = arrow::is_floating(type->id());
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr numbers,
                        arrow::compute::Cast(*cell.items, type, options));
  const auto* bytes = numbers->data()->GetValues<uint8_t>(
      1, numbers->offset() * type->byte_width());
  ARROW_ASSIGN_OR_RAISE(
      const Tensor stored,
      ToArrow(Tensor::Wrap(
          const_cast<uint8_t*>(bytes), cell.shape,
          {.dtype = StoredAs(dtype), .writable = false, .owner = numbers})));
  return ToArrow(stored.Cast(dtype));
}

// The elements of all the cells, in one flat array.
arrow::Result<ArrayPtr> Concatenate(const std::vector<Tensor>& cells) {
  const DType dtype = cells[0].dtype();
  int64_t size = 0;
  for (const Tensor& cell : cells) size += cell.size();
  if (size > INT32_MAX) {
    return Status::Invalid("A call's results have over 2^31 elements");
  }
  ARROW_ASSIGN_OR_RAISE(
      std::shared_ptr<arrow::Buffer> buffer,
      arrow::AllocateBuffer(size * tine::DTypeSize(StoredAs(dtype))));
  uint8_t* next = buffer->mutable_data();
  for (const Tensor& cell : cells) {
    ARROW_ASSIGN_OR_RAISE(Tensor stored, ToArrow(cell.Cast(StoredAs(dtype))));
    ARROW_ASSIGN_OR_RAISE(stored, ToArrow(stored.Contiguous()));
    next = std::copy_n(static_cast<const uint8_t*>(stored.raw_data()),
                       stored.nbytes(), next);
  }
  ArrayPtr items = arrow::MakeArray(
      arrow::ArrayData::Make(ArrowType(dtype), size, {nullptr, buffer}, 0));
  if (dtype != DType::kBool) return items;
  return arrow::compute::Cast(*items, arrow::boolean());
}

// Groups `items` into the lists that one axis of the cells stands for.
arrow::Result<ArrayPtr> ListsAlong(int axis, bool is_fixed,
                                   const std::vector<Tensor>& cells,
                                   const ArrayPtr& items) {
  const int64_t first_size = cells[0].shape()[axis];
  std::vector<int32_t> offsets = {0};
  for (const Tensor& cell : cells) {
    const tine::Dims shape = cell.shape();
    if (is_fixed && shape[axis] != first_size) {
      return Status::Invalid("An axis that the model says is fixed is not");
    }
    const int64_t lists = std::accumulate(shape.begin(), shape.begin() + axis,
                                          int64_t{1}, std::multiplies());
    for (int64_t i = 0; i < lists; ++i) {
      offsets.push_back(offsets.back() + shape[axis]);
    }
  }
  const auto length = static_cast<int64_t>(offsets.size() - 1);
  if (is_fixed) {
    return std::make_shared<arrow::FixedSizeListArray>(
        arrow::fixed_size_list(items->type(), first_size), length, items);
  }
  return std::make_shared<arrow::ListArray>(
      arrow::list(items->type()), length,
      arrow::Buffer::FromVector(std::move(offsets)), items);
}

arrow::Result<ArrayPtr> Nest(const std::vector<Tensor>& cells,
                             const std::vector<bool>& fixed_axes) {
  const int rank = cells[0].rank();
  if (std::ranges::count(cells, rank, &Tensor::rank) != std::ssize(cells)) {
    return Status::Invalid("An output's number of axes differs between rows");
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr items, Concatenate(cells));
  for (int axis = rank - 1; axis >= 0; --axis) {
    const bool is_fixed = axis < std::ssize(fixed_axes) && fixed_axes[axis];
    ARROW_ASSIGN_OR_RAISE(items, ListsAlong(axis, is_fixed, cells, items));
  }
  return items;
}

}  // namespace

absl::StatusOr<Tensor> CellAsTensor(const arrow::Array& column, int64_t row,
                                    DType dtype) {
  return FromArrow(TensorOf(column.Slice(row, 1), dtype));
}

absl::StatusOr<std::string> CellAsText(const arrow::Array& column,
                                       int64_t row) {
  return FromArrow(TextOf(column.Slice(row, 1)));
}

absl::StatusOr<ArrayPtr> ColumnOf(const std::vector<Tensor>& cells,
                                  const std::vector<bool>& fixed_axes) {
  return FromArrow(Nest(cells, fixed_axes));
}

}  // namespace onnx_batch
