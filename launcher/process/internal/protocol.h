// The messages between a parent, a forkserver and a child. Each is one frame
// (transport/packet.h), named here by its FrameType.
//
// Every child, by any start method:
//   parent -> child   kSurroundings, then kCall
//   child -> parent   kStarted with its pid, if a forkserver made it, or if it
//                     was spawned and has reached Init
//                     kResult or kError, when its function returns
//                     kCrashText, for each call of AddToCrashReport
//                     kLingering, in place of exiting (child/linger.h)
//
// A forkserver is a child whose function is ServeForks:
//   parent -> server  kCall with the preload function, if there is one
//   server -> parent  kReady
//   parent -> server  kForkRequest, for each child
//   server -> parent  kForkRefused; or kForked with the pid, and later
//                     kChildExited. Each has the request's id
// A server that sees the end of its parent's frames reaps its waiting child
// (child/waiting_child.h) and exits.
//
// A pool's worker is a child whose function is ServeTasks; worker_main.h in
// pool/internal/child/ lists its further frames.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PROTOCOL_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PROTOCOL_H_

#include <sys/resource.h>

#include <cstdint>
#include <tuple>

#include "absl/time/time.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {

// The environment variable that marks a spawned child. Its value is "<the
// number of the child's socket> <the parent's pid>".
inline constexpr const char* kChildVariable = "TINE_CHILD";

// The body of kForkRequest.
struct ForkRequest {
  // The new child's.
  DescriptorPtr socket;
  DescriptorPair lifeline;
  // Whether the server should then fork a child to wait for the next request.
  bool more_expected = false;

  static constexpr auto kTineFields =
      std::tuple(&ForkRequest::socket, &ForkRequest::lifeline,
                 &ForkRequest::more_expected);
};

// The body of kChildExited: the fields of ExitInfo.
using ExitReport = std::tuple<int, int, absl::Duration, int64_t>;

// The body of kLingering: the exit code, CPU time and peak memory.
using LingerReport = std::tuple<int, absl::Duration, int64_t>;

// Converts the status and the usage that wait4 gives.
ExitInfo ToExitInfo(int wait_status, const rusage& usage);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PROTOCOL_H_
