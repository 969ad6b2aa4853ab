#include "tine/launcher/channel/internal/patience.h"

#include "absl/strings/str_cat.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {

Deadline Patience::deadline() {
  if (!deadline_) deadline_ = timeout_ ? DeadlineAfter(*timeout_) : Deadline();
  return *deadline_;
}

absl::Status Patience::GaveUp(std::string_view state) const {
  if (!timeout_) {
    return absl::UnavailableError(absl::StrCat("The channel is ", state));
  }
  return FailureStatus({.kind = Failure::Kind::kTimedOut},
                       absl::StrCat("The channel is still ", state, " after ",
                                    absl::FormatDuration(*timeout_)));
}

}  // namespace tine::internal
