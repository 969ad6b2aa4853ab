// The time that one call on a channel may wait, counted from when it first has
// to.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_PATIENCE_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_PATIENCE_H_

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "tine/launcher/channel/internal/ends.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

class Patience {
 public:
  explicit Patience(OptionalTimeout timeout) : timeout_(timeout) {}

  bool may_block() const { return timeout_.has_value(); }
  Deadline deadline();
  bool spent() { return deadline() != kNever && Clock::now() >= deadline(); }
  // The error for a channel that is still in `state`.
  absl::Status GaveUp(std::string_view state) const;

 private:
  OptionalTimeout timeout_;
  std::optional<Deadline> deadline_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_PATIENCE_H_
