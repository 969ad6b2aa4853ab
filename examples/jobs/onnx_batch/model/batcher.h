// Runs rows through a model in batches, so that each row gets the result that
// it would get alone.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_BATCHER_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_BATCHER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tine/examples/jobs/onnx_batch/model/session.h"
#include "tine/tine.h"

namespace onnx_batch {

// A tensor for each input or for each output, without the batch's axis.
using Row = std::vector<tine::Tensor>;

struct Batching {
  const Session* session = nullptr;
  std::vector<Port> outputs = {};
  // The most rows in one run of the model.
  size_t batch_size = 1;
  // Whether the model takes exactly that many. The last row then fills a batch.
  bool fixed_batch_size = false;
  // Which input is the attention mask. Without one, no row is padded.
  std::optional<size_t> mask = std::nullopt;
  // What each input is padded with.
  std::vector<int64_t> pad_values = {};
};

// `tensor`, with its first axis filled up to `length` with `value`.
absl::StatusOr<tine::Tensor> Padded(const tine::Tensor& tensor, int64_t length,
                                    int64_t value);

// Sorts rows by length, and pads those of nearly equal length to share a batch.
//
// A mask does not prove that a model ignores padding, and some models mix the
// rows of a batch, as dynamic quantization does. So in its first few batches
// the batcher also runs one row alone. If the results differ, it stops padding,
// or stops batching.
class Batcher {
 public:
  // Which rows may share a batch, from fewest to most.
  enum class Sharing { kNone, kEqualShapes, kPadded };

  explicit Batcher(Batching batching) : batching_(std::move(batching)) {}

  // Calls `take` with each row's index and outputs, in no particular order. The
  // outputs are views, which keep their whole batch's memory alive.
  absl::Status Run(const std::vector<Row>& rows,
                   absl::FunctionRef<absl::Status(size_t, const Row&)> take);

  Sharing sharing() const { return sharing_; }

 private:
  struct Item;
  using Batch = absl::Span<const Item>;

  Item MakeItem(const Row& row, size_t index) const;
  Batch NextBatch(Batch remaining) const;
  absl::StatusOr<tine::Tensor> Stack(Batch batch, size_t input) const;
  absl::StatusOr<std::vector<Row>> RunTogether(Batch batch) const;
  // Empty if the rows must not share a batch; `sharing_` is then lowered.
  absl::StatusOr<std::vector<Row>> RunChecked(Batch batch);
  bool CutPadding(Batch batch, std::vector<Row>& results) const;

  Batching batching_;
  Sharing sharing_ = Sharing::kPadded;
  int checked_batches_ = 0;
  int checked_padded_batches_ = 0;
  // The shape of each output in the last padded row that was checked, with
  // kAnySize first if that axis had the row's length.
  std::vector<std::vector<int64_t>> output_shapes_;
};

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_BATCHER_H_
