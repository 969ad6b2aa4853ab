#include "tine/examples/jobs/onnx_batch/feed.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "arrow/record_batch.h"
#include "arrow/type.h"
#include "tine/examples/jobs/onnx_batch/model/session.h"
#include "tine/examples/jobs/onnx_batch/table/cells.h"
#include "tine/examples/jobs/onnx_batch/text/tokenizer.h"
#include "tine/tine.h"

namespace onnx_batch {
namespace {

using tine::Tensor;

template <typename... Parts>
absl::Status BadCell(std::string_view column, const Parts&... cause) {
  return absl::InvalidArgumentError(absl::StrCat(
      "In the column ", absl::Utf8SafeCHexEscape(column), ", ", cause...));
}

absl::StatusOr<Tensor> Integers(const std::vector<int64_t>& values,
                                const Port& input) {
  const absl::StatusOr<Tensor> tensor =
      Tensor::FromValues<int64_t>({std::ssize(values)}, values);
  return tensor.ok() ? tensor->Cast(*input.dtype) : tensor;
}

// A mask of ones, or token types of zeros.
absl::StatusOr<Tensor> Default(const Feed& feed, size_t length,
                               const Port& input) {
  return Integers(std::vector<int64_t>(length, feed.column == kMask), input);
}

// Drops a leading axis of size 1 that the input has no room for, and gives a
// flat cell the shape of an input whose sizes are all fixed.
Tensor Reshaped(const Tensor& cell, const Port& input) {
  if (!input.shape) return cell;
  const tine::Dims wanted = tine::Dims(*input.shape).subspan(1);
  if (cell.shape().size() == wanted.size() + 1 && cell.shape()[0] == 1) {
    return cell.Select(0, 0).value();
  }
  if (cell.rank() > 1 || std::ranges::count(wanted, kAnySize) > 0) return cell;
  return cell.Reshape(wanted).value_or(cell);
}

bool Fits(const Tensor& cell, const Port& input) {
  return !input.shape ||
         std::ranges::equal(cell.shape(), tine::Dims(*input.shape).subspan(1),
                            [](int64_t size, int64_t wanted) {
                              return wanted == kAnySize || size == wanted;
                            });
}

// The size of the input's second axis, or kAnySize.
int64_t FixedLength(const Port& input) {
  return input.shape && input.shape->size() > 1 ? (*input.shape)[1] : kAnySize;
}

absl::Status PadToFixedLength(const Batching& batching, Row& row) {
  if (!batching.mask || row[*batching.mask].rank() != 1) {
    return absl::OkStatus();
  }
  const std::vector<Port>& inputs = batching.session->inputs();
  const int64_t length = row[*batching.mask].size();
  const int64_t fixed = FixedLength(inputs[*batching.mask]);
  for (size_t i = 0; i < row.size() && length < fixed; ++i) {
    if (FixedLength(inputs[i]) != fixed || row[i].rank() == 0 ||
        row[i].shape()[0] != length) {
      continue;
    }
    TINE_ASSIGN_OR_RETURN(row[i],
                          Padded(row[i], fixed, batching.pad_values[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tokens> TokensOf(const Plan& plan,
                                const arrow::RecordBatch& table, int64_t row) {
  const std::string& name = plan.settings.text_column;
  const absl::StatusOr<std::string> text =
      CellAsText(*table.GetColumnByName(name), row);
  if (!text.ok()) return BadCell(name, text.status().message());
  return Tokenize(*plan.tokenizer, *text);
}

// A table job matches the names that it is asked for in any case. Where it was
// asked for all columns, this does the same. Null if there is no such column.
std::shared_ptr<arrow::Array> FindColumn(const arrow::RecordBatch& table,
                                         const std::string& name) {
  if (auto exact = table.GetColumnByName(name)) return exact;
  for (int i = 0; i < table.num_columns(); ++i) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(table.column_name(i)),
                               name)) {
      return table.column(i);
    }
  }
  return nullptr;
}

absl::StatusOr<Tensor> ReadCell(const arrow::RecordBatch& table, int64_t row,
                                const std::string& name, const Port& input) {
  std::shared_ptr<arrow::Array> column = FindColumn(table, name);
  // Where all columns were asked for, this is the name of an .npy file's one.
  if (!column && name == kIds && table.num_columns() == 1) {
    column = table.GetColumnByName("values");
  }
  if (!column) {
    return absl::InvalidArgumentError(absl::StrCat(
        "No column feeds the input ", Describe(input),
        ". Give --tokenizer for text, or --feed=INPUT=COLUMN. The columns ",
        "are: ",
        absl::Utf8SafeCHexEscape(
            absl::StrJoin(table.schema()->field_names(), ", "))));
  }
  const absl::StatusOr<Tensor> cell = CellAsTensor(*column, row, *input.dtype);
  if (!cell.ok()) {
    return BadCell(name, cell.status().message(), "; the model takes ",
                   Describe(input));
  }
  return Reshaped(*cell, input);
}

}  // namespace

std::vector<std::string> NeededColumns(const Plan& plan) {
  std::vector<std::string> columns;
  if (plan.tokenizer) columns.push_back(plan.settings.text_column);
  for (const Feed& feed : plan.feeds) {
    if (feed.source == Feed::Source::kColumnOrDefault) return {};
    if (feed.source == Feed::Source::kColumn &&
        std::ranges::count(columns, feed.column) == 0) {
      columns.push_back(feed.column);
    }
  }
  return columns;
}

absl::StatusOr<Row> FeedRow(const Plan& plan, const arrow::RecordBatch& table,
                            int64_t row) {
  const std::vector<Port>& inputs = plan.batching.session->inputs();
  TINE_ASSIGN_OR_RETURN(const Tokens tokens,
                        plan.tokenizer ? TokensOf(plan, table, row) : Tokens());

  Row cells(inputs.size());
  const auto make_cell = [&](size_t i) -> absl::StatusOr<Tensor> {
    const Feed& feed = plan.feeds[i];
    if (feed.source == Feed::Source::kTokenizer) {
      if (feed.column == kIds) return Integers(tokens.ids, inputs[i]);
      if (feed.column == kTypeIds) return Integers(tokens.type_ids, inputs[i]);
      return Default(feed, tokens.ids.size(), inputs[i]);
    }
    if (feed.source == Feed::Source::kColumnOrDefault &&
        !FindColumn(table, feed.column)) {
      return Default(feed, cells[*plan.ids].size(), inputs[i]);
    }
    return ReadCell(table, row, feed.column, inputs[i]);
  };
  // Begins with the token ids, since the defaults have their length.
  for (size_t step = 0; step < inputs.size(); ++step) {
    const size_t i = (plan.ids.value_or(0) + step) % inputs.size();
    TINE_ASSIGN_OR_RETURN(cells[i], make_cell(i));
  }

  TINE_RETURN_IF_ERROR(PadToFixedLength(plan.batching, cells));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (Fits(cells[i], inputs[i])) continue;
    const bool is_text = plan.feeds[i].source == Feed::Source::kTokenizer;
    return BadCell(is_text ? plan.settings.text_column : plan.feeds[i].column,
                   "it gives ", cells[i].ToString(), ", but the model takes ",
                   Describe(inputs[i]), ", whose first axis is the batch",
                   is_text ? ". --max_length truncates text" : "");
  }
  return cells;
}

}  // namespace onnx_batch
