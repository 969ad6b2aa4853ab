// Making the statuses that FailureOf reads.

#ifndef TINE_LAUNCHER_INTERNAL_HANDLE_FAILURE_STATUS_H_
#define TINE_LAUNCHER_INTERNAL_HANDLE_FAILURE_STATUS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {

absl::Status FailureStatus(const Failure& failure, std::string_view message);

// `status` as an ordinary error, for one that a function returned.
absl::Status WithoutFailure(absl::Status status);

// "was killed by SIGSEGV", "exited with code 3"...
std::string DescribeExit(const ExitInfo& exit);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_HANDLE_FAILURE_STATUS_H_
