#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_READY_FLAG_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_READY_FLAG_H_

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// A flag that a user's event loop can poll. Use it under the reactor's lock.
class ReadyFlag {
 public:
  void Set(bool ready);
  // A descriptor that is readable while the flag is set. The first call makes
  // it, and starts the thread that keeps it true to events.
  absl::StatusOr<int> PollableFd();

 private:
  bool ready_ = false;
  DescriptorPtr counter_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_READY_FLAG_H_
