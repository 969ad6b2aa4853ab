// Consecutive tiny items of a map, which need no Task each. At first one task
// stands for them all; it is split when they must go different ways.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_RUN_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_RUN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/transport/ring.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/pool/internal/run_body.h"
#include "tine/serialization/internal/coder.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// Items are known by their index in the map. Different threads may use the
// results of different items at once.
class Run {
 public:
  static constexpr size_t kLargestShortResult = 20;

  // `call` is a flat call of the map's function. There is room for `most_items`
  // from `first_index` on.
  Run(std::string_view call, size_t first_index, size_t most_items);

  size_t size() const { return count_; }
  bool full() const {
    return count_ == items_.size() || size_ + kRoomForAnItem > sizeof body_;
  }
  // Returns false, and has run no hook, unless the arguments are flat and tiny.
  bool Add(ValueWriter arguments);

  // The body of a kRun frame for `count` items from `index` on.
  Message Encode(size_t index, size_t count) const;

  // Neither throws: a result that there is no memory for becomes that error.
  void SetResult(size_t index, absl::StatusOr<Message>&& result);
  void SetShortResult(size_t index, std::string_view body);
  // Decodes the result and lets go of it. `read` is null for void.
  absl::Status ReadResult(size_t index, const ValueReader* read);

 private:
  static constexpr size_t kRoomForAnItem =
      kLargestTinyMessage + sizeof(RunPartSize);

  // A message and its status take longer to make and destroy than the rest of a
  // tiny item, so a short result has a place of its own.
  struct Item {
    // Where its part starts in `body_`.
    uint16_t offset = 0;
    bool is_short = false;
    uint8_t short_size = 0;
    char short_result[kLargestShortResult] = {};
    std::unique_ptr<absl::StatusOr<Message>> result;
  };

  size_t first_index_;
  std::vector<Item> items_;
  size_t count_ = 0;
  // As in run_body.h. With its frame's header, it fits a record of the ring.
  size_t size_ = 0;
  char body_[Ring::kLargestBody - 64];
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_RUN_H_
