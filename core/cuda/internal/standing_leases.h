// What the transport does to a handle as it goes into a packet and as it comes
// out, so that GPU memory that is sent again needs no descriptor. Needs no CUDA
// header and calls no driver. No call blocks, and all are thread-safe.
//
// The first message for a loan offers its reader a "standing lease". The reader
// keeps that, with the message's other descriptors, for as long as it has the
// socket. Later messages are only counted in the loan's ledger. They still own
// their memory, whatever becomes of the sender.
//
// That needs every process that could read those messages to have the lease. So
// a channel's reader accepts one only if it is sure to be the only reader but
// for the sender; and a receiving end that is passed on takes its leases along.

#ifndef TINE_CORE_CUDA_INTERNAL_STANDING_LEASES_H_
#define TINE_CORE_CUDA_INTERNAL_STANDING_LEASES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Call it for each new channel, before either end is used.
void NoteChannel(const DescriptorPtr& sending, const DescriptorPtr& receiving);

// Set each to true once its packet has been sent. Dropping one that is false
// takes back what the packet had promised.
using SentFlags = std::vector<std::shared_ptr<bool>>;

// The handle to put in a packet in place of `handle`. For GPU memory it has a
// lease, which `handle` lacks. The packet may be sent once, on `socket`; if
// that is null, on any.
absl::StatusOr<Handle> PackHandle(const Handle& handle,
                                  const DescriptorPtr& socket,
                                  SentFlags& flags);

enum class SocketKind : uint8_t {
  // Between a parent and its child. Only one process ever reads each end.
  kLink,
  kChannel,
};

// Turns what PackHandle made, as it arrived on `socket`, back into a handle
// that can be opened.
absl::Status UnpackHandle(Handle& handle, const DescriptorPtr& socket,
                          SocketKind kind);

// Ends the standing leases here that no unread message needs.
void ReleaseStandingLeases();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_STANDING_LEASES_H_
