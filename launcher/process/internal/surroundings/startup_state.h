// The program's state when it called Init. A spawned child starts from that
// state, so a forked child is put back to it, and the methods behave alike.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_STARTUP_STATE_H_

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace tine::internal {

// The process as it was before main began.
struct LoadState {
  pid_t pid = 0;
  pid_t parent = 0;
  // The working directory; null if it has no name.
  const char* directory = nullptr;
  // The file to execute for a spawned child.
  const char* program = nullptr;
  // Whether a tool such as valgrind runs the program, in place of the kernel.
  bool emulated = false;
};
const LoadState& StateAtLoad();

// Whether the variable, given by name or as "NAME=value", is the loader's.
inline bool IsLoaderVariable(std::string_view variable) {
  return variable.starts_with("LD_");
}

void RecordStartupState(int argc, char** argv);

// The command line to spawn with, or null if Init has not been called.
const std::vector<std::string>* StartupArguments();

// Adds "NAME=value" to the environment that main sees, before Init, in each
// spawned child. Call it before Init.
void AddSpawnVariable(std::string_view entry);

// The environment to spawn with, made from `environment`, the one that the
// child is to have after Init. The loader's variables, such as LD_PRELOAD, are
// put back as this program had them when it was loaded, but for those named in
// `chosen`. Each entry ends in a zero byte.
std::string SpawnEnvironment(std::string_view environment,
                             const std::vector<std::string>& chosen);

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
