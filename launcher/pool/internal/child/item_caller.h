// Calls a map's function for each item of a run. For an item whose result is
// flat, it makes no message and allocates nothing.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_CHILD_ITEM_CALLER_H_
#define TINE_LAUNCHER_POOL_INTERNAL_CHILD_ITEM_CALLER_H_

#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/serialization/internal/flat_coder.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

class ItemCaller final : private Invocation {
 public:
  ItemCaller(std::string_view flat_call, std::shared_ptr<void>& state)
      : callee_(DecodeCallee(flat_call)), state_(state) {}

  // Returns the function's error, or the exception that it threw.
  absl::Status Call(std::string_view flat_arguments);

  // The result of a call that succeeded, unless it needs a message. It is empty
  // for void.
  std::optional<std::string_view> flat_result() const {
    if (message_) return std::nullopt;
    return flat_result_;
  }
  // The result of a call that succeeded, in any case. It does not throw.
  absl::StatusOr<Message> TakeResult();

 private:
  absl::Status ReadArguments(ValueReader read) override;
  absl::Status WriteResult(ValueWriter write) override;
  std::shared_ptr<void>& state() override { return state_; }

  const absl::StatusOr<Callee> callee_;
  std::shared_ptr<void>& state_;
  std::string_view arguments_;
  std::string_view flat_result_;
  std::optional<Message> message_;
  FlatBuffer buffer_ = {};
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_CHILD_ITEM_CALLER_H_
