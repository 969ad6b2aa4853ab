#include "tine/launcher/pool/internal/child/item_caller.h"

#include <cerrno>
#include <new>
#include <string>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"

namespace tine::internal {

absl::Status ItemCaller::Call(std::string_view flat_arguments) try {
  if (!callee_.ok()) return callee_.status();
  errno = 0;  // For CurrentExceptionStatus.
  arguments_ = flat_arguments;
  flat_result_ = {};
  message_.reset();
  absl::Status status = callee_->thunk(callee_->function, *this);
  if (status.ok()) return status;
  return WithoutFailure(status);
} catch (...) {
  return CurrentExceptionStatus();
}

absl::StatusOr<Message> ItemCaller::TakeResult() try {
  if (message_) return *std::move(message_);
  return Message{.body = std::string(flat_result_)};
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status ItemCaller::ReadArguments(ValueReader read) {
  return FlatDecoder(arguments_).Run(read);
}

absl::Status ItemCaller::WriteResult(ValueWriter write) {
  flat_result_ = EncodeFlat(write, buffer_);
  if (flat_result_.empty()) {
    TINE_ASSIGN_OR_RETURN(message_, EncodeResult(write));
  }
  return absl::OkStatus();
}

}  // namespace tine::internal
