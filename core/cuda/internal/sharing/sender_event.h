// Makes the receiver of a GPU tensor wait for the GPU work that its sender had
// queued, without blocking the sender.
//
// The sender records an interprocess event and goes on. The receiver waits for
// that event on the host. A stream could wait instead, but such a wait cannot
// be cancelled, and CUDA does not promise that it ends if the sender is killed.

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
  CUipcEventHandle event = {};
  // The event's index in the sender's Peer::SharedState::fired.
  uint64_t slot = 0;
  // Which recording of the event this is, from 1; or 0 if there is nothing to
  // wait for.
  uint64_t recording = 0;
};

// Records an event after the work that is on the current stream now. If no
// event is available, blocks until that work is done instead. Thread-safe.
absl::StatusOr<SenderEvent> RecordSenderEvent(const Gpu& gpu,
                                              const PeerPtr& self);

// Blocks until `recorded` has fired. kAborted if the sender dies, or one of its
// kernels fails, before then. Thread-safe.
absl::Status WaitForSenderEvent(const Gpu& gpu, const PeerPtr& sender,
                                const SenderEvent& recorded);

// These wait for all of the GPU's work, or for one stream's. They then note in
// this process's Peer::SharedState which of its events have fired, so that
// receivers can still tell after it has ended. Thread-safe.
absl::Status SynchronizeGpu(const Gpu& gpu);
absl::Status SynchronizeStream(const Gpu& gpu, CUstream stream);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_SENDER_EVENT_H_
