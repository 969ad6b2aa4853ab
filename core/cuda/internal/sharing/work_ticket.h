// Ordering a receiver after the GPU work that its sender had queued.
//
// The sender records an interprocess event and goes on. The receiver waits for
// it on the host. A stream could wait instead, but that wait cannot be taken
// back, and nothing says that it ends if the sender is killed.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_WORK_TICKET_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_WORK_TICKET_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/sharing/peer.h"

namespace tine::internal {

struct WorkTicket {
  CUipcEventHandle event = {};
  // The event's place on the sender's board.
  uint64_t slot = 0;
  // Which of its recordings this is; 0 if there is nothing to wait for.
  uint64_t recording = 0;
};

// Stands for the work on the current stream so far. Blocks only if no event is
// to be had. All three are thread-safe.
absl::StatusOr<WorkTicket> IssueTicket(const Gpu& gpu, const PeerPtr& self);

// Blocks until that work is done. kAborted if the sender dies first.
absl::Status AwaitTicket(const Gpu& gpu, const PeerPtr& sender,
                         const WorkTicket& ticket);

// Posts which events have fired, so that their tickets stay good after this
// process has ended. Returns whether any has yet to.
bool AnnounceFinishedWork();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_WORK_TICKET_H_
