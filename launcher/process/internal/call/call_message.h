// A call as a message: encoding it in the parent, running it in the child, and
// reading what came of it.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_MESSAGE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_MESSAGE_H_

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

absl::StatusOr<Message> EncodeCall(const Call& call, Destination destination);

// Returns the function's result (empty for void), or its error or exception.
absl::StatusOr<Message> RunCall(Message call, std::shared_ptr<void>& state);

// An error as a message, which cannot fail; and back, which cannot give OK.
Message ErrorToMessage(const absl::Status& error);
absl::Status ErrorFromMessage(const absl::StatusOr<Message>& message);

// An Fd or a channel's end: one whose every copy keeps a stream open.
bool IsDescriptor(const Attachment& attachment);

// A result that waits for its caller, who decodes it outside the lock.
class HeldResult {
 public:
  using Shared = absl::StatusOr<std::shared_ptr<const Message>>;

  bool has_value() const { return result_.has_value(); }
  // Only if it has a value.
  const absl::Status& status() const { return result_.value().status(); }
  void Set(absl::StatusOr<Message> result);
  // May be repeated, except for a result that holds descriptors: keeping those
  // would hide a channel's end.
  Shared Take();

  // `read` is null for void.
  static absl::Status Decode(const Shared& result, const ValueReader* read);

 private:
  std::optional<Shared> result_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_MESSAGE_H_
