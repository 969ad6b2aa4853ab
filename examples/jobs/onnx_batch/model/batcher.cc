#include "tine/examples/jobs/onnx_batch/model/batcher.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "tine/tine.h"

namespace onnx_batch {
namespace {

using tine::DType;
using tine::Tensor;

// How many batches of each kind a worker compares with a row run alone.
constexpr int kChecks = 3;
// The most positions of padding in a batch. One more run of the model costs
// about as much as this many tokens, so more would be slower than two batches.
constexpr int64_t kMaxPadding = 16;

std::vector<int64_t> ShapeOf(const Tensor& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}

// The shape with kAnySize for its first axis.
std::vector<int64_t> ShapeOfAnyLength(const Tensor& tensor) {
  std::vector<int64_t> shape = ShapeOf(tensor);
  if (!shape.empty()) shape[0] = kAnySize;
  return shape;
}

// The difference that another order of summing may cause, as a part of the
// largest value.
double RoundingError(DType dtype) {
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return 1e-5;
  if (dtype == DType::kFloat16) return 2e-3;
  return dtype == DType::kBFloat16 ? 2e-2 : 0;
}

bool NearlyEqual(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  const auto x = a.Cast(DType::kFloat64).value().ToVector<double>().value();
  const auto y = b.Cast(DType::kFloat64).value().ToVector<double>().value();
  double largest = 0;
  for (const double value : x) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double tolerance = largest * RoundingError(a.dtype());
  return std::ranges::equal(x, y, [tolerance](double p, double q) {
    return p == q || std::abs(p - q) <= tolerance ||
           (std::isnan(p) && std::isnan(q));
  });
}

}  // namespace

absl::StatusOr<Tensor> Padded(const Tensor& tensor, int64_t length,
                              int64_t value) {
  if (tensor.shape()[0] == length) return tensor;
  std::vector<int64_t> shape = ShapeOf(tensor);
  shape[0] = length;
  absl::StatusOr<Tensor> padded = Tensor::FromValues<int64_t>({}, {value});
  if (padded.ok()) padded = padded->Cast(tensor.dtype());
  if (padded.ok()) padded = padded->BroadcastTo(shape);
  if (padded.ok()) padded = padded->Clone();
  if (!padded.ok()) return padded;
  TINE_RETURN_IF_ERROR(
      padded->Slice(0, 0, tensor.shape()[0]).value().CopyFrom(tensor));
  return padded;
}

struct Batcher::Item {
  const Row* row;
  size_t index;
  // The length of the row's mask, or 0 if the row cannot be padded.
  int64_t length;
  // Of each input, with kAnySize for an axis that is padded with the mask's.
  std::vector<std::vector<int64_t>> shapes;
};

Batcher::Item Batcher::MakeItem(const Row& row, size_t index) const {
  const bool has_mask = batching_.mask && row[*batching_.mask].rank() == 1;
  Item item = {&row, index, has_mask ? row[*batching_.mask].size() : 0, {}};
  for (size_t i = 0; i < row.size(); ++i) {
    const auto& declared = batching_.session->inputs()[i].shape;
    const bool follows_mask = item.length > 0 && row[i].rank() > 0 &&
                              row[i].shape()[0] == item.length &&
                              (!declared || (*declared)[1] == kAnySize);
    item.shapes.push_back(follows_mask ? ShapeOfAnyLength(row[i])
                                       : ShapeOf(row[i]));
  }
  return item;
}

Batcher::Batch Batcher::NextBatch(Batch remaining) const {
  const size_t most = sharing_ == Sharing::kNone
                          ? 1
                          : std::min(batching_.batch_size, remaining.size());
  // Rows that only fill a batch of fixed size would cost more than any padding.
  int64_t padding_left = sharing_ != Sharing::kPadded ? 0
                         : batching_.fixed_batch_size ? INT64_MAX
                                                      : kMaxPadding;
  size_t size = 1;
  for (; size < most && remaining[size].shapes == remaining[0].shapes; ++size) {
    padding_left -= remaining[0].length - remaining[size].length;
    if (padding_left < 0) break;
  }
  return remaining.first(size);
}

absl::StatusOr<Tensor> Batcher::Stack(Batch batch, size_t input) const {
  const Tensor& longest = (*batch[0].row)[input];
  const size_t size =
      batching_.fixed_batch_size ? batching_.batch_size : batch.size();
  std::vector<int64_t> shape = ShapeOf(longest);
  shape.insert(shape.begin(), size);
  absl::StatusOr<Tensor> stack =
      Tensor::Empty(shape, {.dtype = longest.dtype()});
  if (!stack.ok()) return stack;
  for (size_t i = 0; i < size; ++i) {
    absl::StatusOr<Tensor> cell =
        (*batch[std::min(i, batch.size() - 1)].row)[input];
    if (cell->shape() != longest.shape()) {
      cell = Padded(*cell, longest.shape()[0], batching_.pad_values[input]);
      if (!cell.ok()) return cell;
    }
    TINE_RETURN_IF_ERROR(stack->Select(0, i).value().CopyFrom(*cell));
  }
  return stack;
}

absl::StatusOr<std::vector<Row>> Batcher::RunTogether(Batch batch) const {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < batch[0].row->size(); ++i) {
    TINE_ASSIGN_OR_RETURN(const Tensor stack, Stack(batch, i));
    inputs.push_back(stack);
  }
  const auto outputs = batching_.session->Run(inputs, batching_.outputs);
  if (!outputs.ok()) {
    if (!batching_.mask) return outputs.status();
    return absl::InvalidArgumentError(absl::StrCat(
        outputs.status().message(), " (The row has ", batch[0].length,
        " tokens. If that is too many for the model, truncate it, as ",
        "--max_length does for text)"));
  }
  std::vector<Row> results(batch.size());
  for (size_t i = 0; i < outputs->size(); ++i) {
    const Tensor& output = (*outputs)[i];
    if (output.rank() == 0 || output.shape()[0] != inputs[0].shape()[0]) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The first axis of the output ", Describe(batching_.outputs[i]),
          " is not the batch's: a batch of ", inputs[0].shape()[0], " gave ",
          output.ToString(), ". Name the other outputs in --model_outputs"));
    }
    for (size_t row = 0; row < batch.size(); ++row) {
      results[row].push_back(output.Select(0, row).value());
    }
  }
  return results;
}

// False if an output's shape is not the one that the checks led us to expect.
bool Batcher::CutPadding(Batch batch, std::vector<Row>& results) const {
  for (size_t i = 0; i < output_shapes_.size(); ++i) {
    std::vector<int64_t> expected = output_shapes_[i];
    const bool is_padded = !expected.empty() && expected[0] == kAnySize;
    if (is_padded) expected[0] = batch[0].length;
    if (ShapeOf(results[0][i]) != expected) return false;
    for (size_t row = 0; is_padded && row < batch.size(); ++row) {
      results[row][i] = results[row][i].Slice(0, 0, batch[row].length).value();
    }
  }
  return true;
}

absl::StatusOr<std::vector<Row>> Batcher::RunChecked(Batch batch) {
  absl::StatusOr<std::vector<Row>> results = RunTogether(batch);
  if (!results.ok() || batch.size() == 1) return results;
  const bool is_padded = batch.back().length < batch.front().length;

  std::optional<Row> alone;
  if ((is_padded ? checked_padded_batches_ : checked_batches_) < kChecks) {
    absl::StatusOr<std::vector<Row>> shortest = RunTogether(batch.last(1));
    if (!shortest.ok()) return shortest;
    alone = shortest->front();
    // Rows that all give one result, as blank pictures do, would hide any
    // mixing.
    if (!std::ranges::equal(results->front(), results->back(), NearlyEqual)) {
      ++checked_batches_;
      checked_padded_batches_ += is_padded ? 1 : 0;
    }
  }
  if (alone && is_padded) {
    output_shapes_.clear();
    for (size_t i = 0; i < alone->size(); ++i) {
      const Tensor& output = (*alone)[i];
      output_shapes_.push_back(output.shape() == results->back()[i].shape()
                                   ? ShapeOf(output)
                                   : ShapeOfAnyLength(output));
    }
  }
  if ((is_padded && !CutPadding(batch, *results)) ||
      (alone && !std::ranges::equal(*alone, results->back(), NearlyEqual))) {
    sharing_ = is_padded ? Sharing::kEqualShapes : Sharing::kNone;
    checked_batches_ = 0;
    results->clear();
  }
  return results;
}

absl::Status Batcher::Run(
    const std::vector<Row>& rows,
    absl::FunctionRef<absl::Status(size_t, const Row&)> take) {
  std::vector<Item> items;
  items.reserve(rows.size());
  for (const Row& row : rows) items.push_back(MakeItem(row, items.size()));
  // Longest first, so that a row too long for the model fails before any work.
  std::ranges::sort(items, [](const Item& a, const Item& b) {
    return std::tie(a.shapes, b.length, a.index) <
           std::tie(b.shapes, a.length, b.index);
  });
  for (Batch remaining = items; !remaining.empty();) {
    TINE_ASSIGN_OR_RETURN(const auto results, RunChecked(NextBatch(remaining)));
    for (const Row& outputs : results) {
      TINE_RETURN_IF_ERROR(take(remaining.front().index, outputs));
      remaining.remove_prefix(1);
    }
  }
  return absl::OkStatus();
}

}  // namespace onnx_batch
