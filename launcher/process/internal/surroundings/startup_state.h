// What the program was like when it called Init, which is how a spawned child
// finds it, and so how a forked child should.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_

#include <sys/types.h>

#include <string>
#include <vector>

namespace tine::internal {

// The process as it was before main.
struct LoadState {
  pid_t pid = 0;
  pid_t parent = 0;
  const char* directory = nullptr;  // Null if it has no name.
};
const LoadState& StateAtLoad();

void RecordStartupState(int argc, char** argv);

// The command line to spawn with, or null if Init has not been called.
const std::vector<std::string>* StartupArguments();

// Those that were ignored at Init, as nohup and shells arrange.
std::vector<int> StartupIgnoredSignals();

// In a forked child: puts back the signal handlers and the floating-point mode
// of that moment, or the defaults without Init, and unblocks every signal.
void RestoreStartupState();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_
