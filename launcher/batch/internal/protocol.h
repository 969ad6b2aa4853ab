// What the job's parent and its workers say to each other. ServeBatch, in
// batch_function.h, is the worker's side.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_PROTOCOL_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_PROTOCOL_H_

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal::batch {

struct BatchItem {
  // The input is one of these two.
  std::string path = {};
  std::optional<Tensor> tensor = std::nullopt;
  std::string output_path = {};  // Empty if the result is sent back.

  static constexpr auto kTineFields =
      std::tuple(&BatchItem::path, &BatchItem::tensor, &BatchItem::output_path);
};

struct BatchRequest {
  std::vector<BatchItem> items = {};
  bool takes_tensors = false;

  static constexpr auto kTineFields =
      std::tuple(&BatchRequest::items, &BatchRequest::takes_tensors);
};

struct ItemReply {
  absl::Status status = {};
  // The error is the disk's, and the other inputs would meet it too.
  bool stops_job = false;
  // As in LogEntry.
  std::string input_mark = {};
  std::string result = {};

  static constexpr auto kTineFields =
      std::tuple(&ItemReply::status, &ItemReply::stops_job,
                 &ItemReply::input_mark, &ItemReply::result);
};

// One for each item.
using BatchReply = std::vector<ItemReply>;

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_PROTOCOL_H_
