// A flag that a user's event loop can poll: what PollableFd returns for a
// process, a group or a pool.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_READY_FLAG_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_READY_FLAG_H_

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Every method needs the reactor's lock.
class ReadyFlag {
 public:
  void Set(bool ready);
  // An eventfd that is readable while the flag is set. The first call makes it,
  // and starts the reactor's thread, so that the flag changes even when no
  // caller is waiting in tine.
  absl::StatusOr<int> PollableFd();

 private:
  bool ready_ = false;
  DescriptorPtr counter_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_READY_FLAG_H_
