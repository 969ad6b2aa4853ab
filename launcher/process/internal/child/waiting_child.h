// A process that a forkserver forks before it is asked for one, so that a
// launch waits neither for the fork nor for a new process's first page faults.
//
// It waits in the server's process group, with every signal blocked, on a
// socket to the server. The server passes a kForkRequest on to it, and it
// answers kStarted before it uses the request. Until that answer is sent the
// server may fork another process for the request, so whatever befalls a
// waiting child costs no launch.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_WAITING_CHILD_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_WAITING_CHILD_H_

#include <sys/types.h>

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// The messages on which such a process rehearses. The server encodes them,
// since that touches pages that a child does not otherwise need.
struct MadeUpLaunch {
  Message surroundings;
  Message call;
};

// The server's hold on at most one such process.
class WaitingChild {
 public:
  // Forks the process, unless there is one. `restore` is for RunServedChild.
  absl::Status Start(void (*restore)());

  // Has the process become the child that `request` asks for, and gives its
  // pid. Gives nothing if there is none, or if it did not answer and was ended.
  std::optional<pid_t> HandOver(const Message& request);

  // Kills and reaps the process, if there is one.
  void End();

  // Call this for each process that the server reaps.
  void OnReaped(pid_t pid);

 private:
  bool Accepts(const Message& request);

  std::optional<MadeUpLaunch> made_up_;
  pid_t pid_ = 0;
  DescriptorPtr socket_;
  // Has room for the answer, which must not be lost for want of memory.
  std::vector<Frame> answer_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_WAITING_CHILD_H_
