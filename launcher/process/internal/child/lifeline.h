// What ends a child and its descendants when the parent dies, however it dies.
//
// A lifeline is a pipe of which the parent alone holds both ends. Each end is
// set to send SIGKILL to the child's process group when the other closes, so it
// does not matter which the kernel closes first. Unlike PR_SET_PDEATHSIG, it
// reaches grandchildren and outlasts the thread that launched.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LIFELINE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LIFELINE_H_

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Gives the calling process, a new child, a group of its own, and aims the
// lifeline at it. The child must then close its copies. Async-signal-safe.
inline bool TieToLifeline(const DescriptorPair& lifeline) {
  if (setpgid(0, 0) != 0) return false;
  for (const DescriptorPtr& end : lifeline) {
    // O_ASYNC first: older versions of gVisor signal the owner as it is set.
    if (fcntl(end->get(), F_SETFL, O_ASYNC) != 0 ||
        fcntl(end->get(), F_SETOWN, -getpid()) != 0 ||
        fcntl(end->get(), F_SETSIG, SIGKILL) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LIFELINE_H_
