// Putting Surroundings into effect in the child.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_APPLY_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_APPLY_H_

#include <sched.h>

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tine/launcher/process/internal/surroundings/surroundings.h"

namespace tine::internal {

// Raises the soft limit on descriptors as far as SettleIn will. A forkserver's
// child starts with the limit that the parent had when it started the server.
void MakeRoomForDescriptors(const Surroundings& surroundings);

// For a child that goes on to run a function.
absl::Status SettleIn(Surroundings surroundings);

// The part that needs only system calls. Apply is
// async-signal-safe, so that it can run between vfork and exec.
class KernelSettings {
 public:
  explicit KernelSettings(const Surroundings& surroundings);

  // Returns null; or what it could not do, with errno set.
  const char* Apply();

 private:
  bool PlaceDescriptors();

  const Surroundings& surroundings_;
  std::vector<std::pair<int, int>> moves_;  // To, from.
  int first_unused_ = 3;
  cpu_set_t cpus_[8] = {};
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_APPLY_H_
