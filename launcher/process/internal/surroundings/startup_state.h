// The program's state when it called Init. A spawned child starts from that
// state, so a forked child is put back to it, and the methods behave alike.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_

#include <sys/types.h>

#include <string>
#include <vector>

namespace tine::internal {

// The process as it was before main began.
struct LoadState {
  pid_t pid = 0;
  pid_t parent = 0;
  // The working directory; null if it has no name.
  const char* directory = nullptr;
};
const LoadState& StateAtLoad();

void RecordStartupState(int argc, char** argv);

// The command line to spawn with, or null if Init has not been called.
const std::vector<std::string>* StartupArguments();

// Whether the program had other threads when it called Init.
bool HadThreadsAtInit();

// The signals that were ignored at Init, as nohup and shells arrange.
std::vector<int> StartupIgnoredSignals();

// In a forked child: restores the signal handlers and the floating-point mode
// that the program had at Init, or the defaults if it never called Init, and
// unblocks every signal.
void RestoreStartupState();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_
