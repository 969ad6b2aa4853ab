// Keeps other senders of a channel, in any process, from coming between the
// check for room and the packet. Receivers take it on their own socket, in the
// one case in which they must take turns.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_TURN_LOCK_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_TURN_LOCK_H_

#include <sys/types.h>

#include <mutex>

#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

// An fcntl lock on one byte of the socket, so the kernel releases it if its
// holder dies. Do not block while holding it.
//
// A holder that is stopped, or has not let go for a second, is passed over: the
// others take turns by the next byte. When it goes on, its one message
// may pass the channel's capacity.
class TurnLock {
 public:
  // Waits for a running holder until `deadline`, but at least for as long as
  // one may be kept off the CPU on a busy machine.
  TurnLock(int socket, Deadline deadline);
  TurnLock(const TurnLock&) = delete;
  TurnLock& operator=(const TurnLock&) = delete;
  ~TurnLock();

  // False if the wait ran out.
  bool held() const { return held_; }

 private:
  int socket_;
  off_t byte_ = 0;
  bool held_ = false;
  std::unique_lock<std::mutex> threads_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_TURN_LOCK_H_
