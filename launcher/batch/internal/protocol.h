// What the job's parent and its workers say to each other. The thunks in
// batch_function.h are the worker's side.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_PROTOCOL_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_PROTOCOL_H_

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal::batch {

// One input of a batch.
struct BatchItem {
  // The input is `tensor` if there is one; else `member` of the archive at
  // `path` if there is one; else the file at `path`.
  std::string path = {};
  std::optional<std::string> member = std::nullopt;
  std::optional<Tensor> tensor = std::nullopt;
  std::string output_path = {};  // Empty if the result is sent back.
  std::string partial_tag = {};  // As in AtomicFileOptions.

  static constexpr auto kTineFields =
      std::tuple(&BatchItem::path, &BatchItem::member, &BatchItem::tensor,
                 &BatchItem::output_path, &BatchItem::partial_tag);
};

struct BatchRequest {
  std::vector<BatchItem> items = {};
  bool takes_tensors = false;  // As in BatchFunction.

  static constexpr auto kTineFields =
      std::tuple(&BatchRequest::items, &BatchRequest::takes_tensors);
};

// What became of one input.
struct ItemReply {
  absl::Status status = {};
  // Whether `status` is about the disk, so that other inputs would fail too.
  bool stops_job = false;
  // These two go into the input's LogEntry.
  std::string input_fingerprint = {};
  std::string result = {};

  static constexpr auto kTineFields =
      std::tuple(&ItemReply::status, &ItemReply::stops_job,
                 &ItemReply::input_fingerprint, &ItemReply::result);
};

// A reply for each item of the request, in order.
using BatchReply = std::vector<ItemReply>;

// A batch between reading its inputs and storing their results. In a job with a
// preparing stage, it goes from a preparing worker to a model's.
template <typename Value>
struct OpenBatch {
  std::vector<BatchItem> items = {};
  BatchReply replies = {};
  // One for each item whose reply is still OK.
  std::vector<Value> values = {};

  static constexpr auto kTineFields =
      std::tuple(&OpenBatch::items, &OpenBatch::replies, &OpenBatch::values);
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_PROTOCOL_H_
