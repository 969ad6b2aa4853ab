#include "tine/launcher/channel/internal/end_base.h"

#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

EndBase::EndBase(EndParts parts, std::shared_ptr<const Mapping> mapping)
    : parts_(std::move(parts)), mapping_(std::move(mapping)) {}

// This may have been the last copy, which a peer can learn only by asking the
// socket. One that is woken asks, and then wakes the rest.
EndBase::~EndBase() {
  if (socket() < 0) return;
  parts_.socket = nullptr;
  ++shared().closings;
  shared().for_message.Ring();
  shared().for_room.Ring();
}

absl::StatusOr<std::shared_ptr<const Mapping>> MapSharedState(
    const DescriptorPtr& file) {
  TINE_ASSIGN_OR_RETURN(Mapping mapping,
                        MapSentBlock(file, sizeof(SharedState)));
  return std::make_shared<const Mapping>(std::move(mapping));
}

absl::Status CheckUsable(const EndBase* end) try {
  if (end == nullptr) {
    return absl::FailedPreconditionError(
        "This end of the channel was closed or moved from");
  }
  if (end->socket() >= 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "A channel's end inherited by fork is inert. Pass it to the child as an "
      "argument");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status AsMessageError(const absl::Status& status) {
  if (status.ok() ||
      (!absl::IsOutOfRange(status) && !absl::IsUnavailable(status) &&
       !absl::IsDeadlineExceeded(status))) {
    return status;
  }
  return absl::DataLossError(
      absl::StrCat("A channel's message was refused: ", status.ToString()));
}

}  // namespace tine::internal
