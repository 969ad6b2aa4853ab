// Making the statuses for crashes, timeouts and cancellations, which FailureOf
// tells from a function's own errors.

#ifndef TINE_LAUNCHER_INTERNAL_HANDLE_FAILURE_STATUS_H_
#define TINE_LAUNCHER_INTERNAL_HANDLE_FAILURE_STATUS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {

// A status with the code for `failure.kind`, and `failure` as its payload.
absl::Status FailureStatus(const Failure& failure, std::string_view message);

// Removes that payload. A user's function may return a failure that it got from
// a child of its own, and that must not look like its own crash.
absl::Status WithoutFailure(absl::Status status);

// Whether `status` is that of a crash by a signal that comes of a bug, and not
// of stopping the process.
bool IsFault(const absl::Status& status);

// Completes a sentence about a process: "was killed by SIGSEGV", "exited with
// code 3".
std::string DescribeExit(const ExitInfo& exit);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_HANDLE_FAILURE_STATUS_H_
