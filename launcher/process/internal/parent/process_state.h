// What /proc says of a process that this one cannot wait for.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_PROCESS_STATE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_PROCESS_STATE_H_

#include <sys/types.h>

#include <optional>

namespace tine::internal {

struct ProcessState {
  bool is_zombie() const { return letter == 'Z'; }
  bool is_asleep() const { return letter == 'S'; }
  // By a signal, or by a debugger.
  bool is_stopped() const { return letter == 'T' || letter == 't'; }

  char letter = 0;  // As ps shows it.
  pid_t parent = 0;
};

// Empty if there is no such process, or no memory or descriptor to ask with.
std::optional<ProcessState> ReadProcessState(pid_t pid);

// Whether a debugger is known to be attached to the process.
bool IsTraced(pid_t pid);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_PROCESS_STATE_H_
