// Executing a program in a new process, without copying this one's page tables.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_EXEC_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_EXEC_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/process/internal/surroundings/surroundings.h"

namespace tine::internal {

struct Program {
  // The files to execute, tried in turn as a shell tries the folders of PATH.
  std::vector<std::string> paths;
  std::vector<std::string> arguments;
  std::string environment;
  // A descriptor that stays open under its own number, or -1.
  int kept_fd = -1;
  std::vector<int> ignored_signals = {};
};

struct RunningProgram {
  pid_t pid = 0;
  // Opened before the process could end by itself; may be null.
  DescriptorPtr pidfd;
};

// Returns once the program is running, or its process has been killed. It is
// tied to `lifeline`, and has default signal handling and no descriptor but its
// standard streams and those that were asked for. If it cannot be executed, or
// this throws, no process is left behind. It does not need the reactor's lock.
//
// A process that is stopped on its way is continued at once, since it holds a
// copy of every descriptor. One that stalls in any other way is given 20 s.
absl::StatusOr<RunningProgram> Execute(Program program,
                                       const Surroundings& surroundings,
                                       const DescriptorPair& lifeline);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_EXEC_H_
