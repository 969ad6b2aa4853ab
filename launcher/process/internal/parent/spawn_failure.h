// The error for a spawned child that ended before it reached Init, and a short
// memory of it. Each such child prints main's complaint again, so a pool's
// retries must not start more of them.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SPAWN_FAILURE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SPAWN_FAILURE_H_

#include <sys/types.h>

#include <cstddef>

#include "absl/status/status.h"
#include "tine/core/os/internal/fork.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {

// Every method needs the reactor's lock. Each `environment` is a digest of the
// one that the child is spawned with.
class SpawnFailure {
 public:
  static SpawnFailure& Get() { return PerProcess<SpawnFailure>(); }

  // The last error, if another child would only repeat it; otherwise OK.
  absl::Status Check(size_t environment) const;

  void OnReachedInit() { any_reached_init_ = true; }
  // Gives the error for a child that did not reach Init; or OK if it was killed
  // from outside, which is no fault of the program's. It does not throw.
  absl::Status OnEndedEarly(pid_t pid, const ExitInfo& exit,
                            size_t environment);

 private:
  bool any_reached_init_ = false;
  absl::Status error_;
  size_t environment_ = 0;
  Deadline until_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SPAWN_FAILURE_H_
