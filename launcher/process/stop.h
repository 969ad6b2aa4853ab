// Letting a process save its work when it is asked to stop.
//
//   absl::StatusOr<int> Train() {
//     TINE_RETURN_IF_ERROR(tine::HandleStopRequests());
//     int steps = 0;
//     for (; !tine::StopRequested(); ++steps) Step();
//     return steps;  // Join gives this, if it comes within Stop's grace.
//   }
//
// All three are thread-safe, and work in any process.

#ifndef TINE_LAUNCHER_PROCESS_STOP_H_
#define TINE_LAUNCHER_PROCESS_STOP_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tine {

// From now on SIGTERM, which a handle's Stop sends, does not end this process,
// and only makes StopRequested true. It replaces any other handler of SIGTERM.
// SIGKILL still comes at the end of the grace.
absl::Status HandleStopRequests();

// Once true, it stays so. It costs a few nanoseconds.
bool StopRequested();

// A descriptor for poll or epoll that is readable once StopRequested is true.
// tine owns it; do not read or close it.
absl::StatusOr<int> StopRequestFd();

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_STOP_H_
