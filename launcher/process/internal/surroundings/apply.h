// Putting Surroundings into effect in the child.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_APPLY_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_APPLY_H_

#include <sched.h>

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tine/launcher/process/internal/surroundings/surroundings.h"

namespace tine::internal {

// Raises the soft limit on descriptors to the one in `surroundings`, ahead of
// ApplySurroundings, so that the call's descriptors can be received. A
// forkserver's child starts with the older limit that the server inherited.
void MakeRoomForDescriptors(const Surroundings& surroundings);

// Applies everything, in a child that goes on to run a function.
absl::Status ApplySurroundings(Surroundings surroundings);

// The part of the surroundings that needs only system calls. The constructor
// prepares, and Apply is async-signal-safe, so that it can run between vfork
// and exec.
class KernelSettings {
 public:
  explicit KernelSettings(const Surroundings& surroundings);

  // Returns null on success. Otherwise sets errno, and returns words that
  // follow "Cannot" in a message.
  const char* Apply();

 private:
  bool PlaceDescriptors();

  const Surroundings& surroundings_;
  // Each descriptor's number in the child, and its present number.
  std::vector<std::pair<int, int>> moves_;
  int first_unused_ = 3;
  cpu_set_t cpus_[8] = {};
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_APPLY_H_
