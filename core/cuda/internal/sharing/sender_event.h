// Makes the receiver of a GPU tensor wait for the GPU work that its sender had
// queued, without blocking the sender.
//
// The sender queues a write of a number into its Peer's page, and goes on. The
// receiver waits for that number on the host. A stream could wait instead, but
// such a wait cannot be cancelled if the sender is killed. CUDA's interprocess
// events are not used: each process that makes one leaves a file in /dev/shm,
// and a dead process's event is undefined.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_SENDER_EVENT_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_SENDER_EVENT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/cuda/internal/sharing/peer.h"

namespace tine::internal {

// One recording of one of the sender's events, which are reused.
struct SenderEvent {
  // The event's index in the sender's Peer::SharedState::fired.
  uint64_t slot = 0;
  // Which recording of the event this is, from 1; or 0 if there is nothing to
  // wait for.
  uint64_t recording = 0;
};

// Records an event after the work that is on the current stream now, if there
// is any. If no event is available, blocks until that work is done instead.
// Thread-safe.
absl::StatusOr<SenderEvent> RecordSenderEvent(const Gpu& gpu,
                                              const PeerPtr& self);

// Blocks until `recorded` has fired. kAborted if before then the sender dies,
// one of its kernels fails, or it stays stopped for five seconds. Thread-safe.
absl::Status WaitForSenderEvent(const Peer& sender,
                                const SenderEvent& recorded);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_SENDER_EVENT_H_
