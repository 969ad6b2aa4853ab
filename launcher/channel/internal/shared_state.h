// The memory that all the ends of a channel share.
//
// A channel has two lanes. A small message with no descriptor goes in the ring.
// For any other, its sender closes the ring and uses the socket, and so do the
// senders after it. Receivers empty the ring first, and a sender reopens it
// only when the socket is empty, so the two lanes make one queue.
//
// The socket alone is enough for a correct channel, so the ring is also closed
// whenever it will not do: its writer is stuck, it has no space, a receiver
// sleeps on the socket, or someone polls. A killed peer therefore costs speed
// at most.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_SHARED_STATE_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_SHARED_STATE_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "tine/launcher/channel/internal/bell.h"
#include "tine/launcher/channel/internal/process_mark.h"
#include "tine/launcher/internal/transport/ring.h"

namespace tine::internal {

// Starts as zeros.
struct SharedState {
  Ring ring;
  // The sender that may write to the ring.
  alignas(64) ProcessMark writer;

  alignas(64) Bell for_message;
  alignas(64) Bell for_room;
  // How many ends have been let go of, and how many packets sent.
  alignas(64) std::atomic<uint32_t> closings;
  std::atomic<uint32_t> packets;

  // The ring stays closed while any of the following holds.

  // A receiver has found the ring empty, and is about to read the socket: what
  // it finds there must not be newer than something in the ring. Those that
  // find no free mark are only counted.
  alignas(64) std::array<ProcessMark, 7> socket_readers;
  std::atomic<uint32_t> more_socket_readers;
  // A receiver has gone to sleep on the socket, and no packet was sent since.
  alignas(64) std::atomic<uint32_t> socket_sleeps;
  std::atomic<uint32_t> socket_sleeps_ended;
  // An end's PollableFd was called.
  std::atomic<uint32_t> polled;

  // How many of the socket's packets are no messages, but stand for those that
  // were in the ring when a sender first polled, so that poll() counts them.
  // A receiver takes one with each of those messages if it is next in the
  // socket, and otherwise drops it when it gets there.
  std::atomic<int32_t> ballast;
  // Set if the ballast went into an empty socket, and so keeps step with the
  // ring. The packets alone are then the count of messages, as poll() has it.
  std::atomic<uint32_t> ballast_keeps_step;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_SHARED_STATE_H_
