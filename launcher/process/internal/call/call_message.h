// A call as a message: encoding it in the parent, running it in the child, and
// reading its result in the parent.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_MESSAGE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_MESSAGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

absl::StatusOr<Message> EncodeCall(const Call& call, Destination destination);

// Encodes a value that is about to be destroyed, for the parent.
absl::StatusOr<Message> EncodeResult(ValueWriter write);

// Runs an encoded call. Returns the function's result, which is empty for void;
// or its error, or the exception that it threw. `state` is the worker's state.
absl::StatusOr<Message> RunCall(Message call, std::shared_ptr<void>& state);

// The function of a call whose body is flat (serialization/internal/
// flat_coder.h), for calling it many times, as a map does.
struct Callee {
  Thunk thunk;
  uintptr_t function;
};
absl::StatusOr<Callee> DecodeCallee(std::string_view flat_call);

// Encodes an error. This cannot fail: with no memory it gives an empty message,
// which stands for OutOfMemoryError().
Message ErrorToMessage(const absl::Status& error);
// Decodes what ErrorToMessage made. The result is never OK. It does not throw.
absl::Status ErrorFromMessage(const absl::StatusOr<Message>& message);

// Whether the attachment is an Fd or a channel's end. Unlike a tensor's
// descriptor, a spare copy of one of those keeps a stream from ending.
bool IsDescriptor(const Attachment& attachment);

// A child's result, still encoded. The caller takes it under the reactor's lock
// and decodes it outside, since decoding runs the user's hooks. No method
// throws: a result that there is no memory to hold becomes that error.
class HeldResult {
 public:
  using Shared = absl::StatusOr<std::shared_ptr<const Message>>;

  bool has_value() const { return result_.has_value(); }
  // Call this only if has_value().
  const absl::Status& status() const { return result_.value().status(); }
  void Set(absl::StatusOr<Message> result);
  // Gives the result. It can be taken again, unless it holds descriptors: a
  // copy of those kept here would stop a channel from ending.
  Shared Take();

  // Decodes a result that was taken. `read` is null for void.
  static absl::Status Decode(const Shared& result, const ValueReader* read);

 private:
  std::optional<Shared> result_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_MESSAGE_H_
