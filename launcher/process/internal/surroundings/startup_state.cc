#include "tine/launcher/process/internal/surroundings/startup_state.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "tine/core/os/fd.h"
#include "tine/core/os/internal/fault_signals.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/thread.h"

namespace tine::internal {
namespace {

struct StartupState {
  std::vector<std::string> arguments;
  struct sigaction actions[NSIG] = {};
  std::fenv_t floating_point = {};
  bool had_threads = ForeignThreadCount() > 0;
};

constinit std::atomic<const StartupState*> recorded{nullptr};

constinit LoadState load_state;

// It is this build even after the program's file has been replaced.
constexpr const char* kOwnProgram = "/proc/self/exe";

// Each entry is "NAME=value".
struct SpawnVariables {
  std::vector<std::string> loaders;
  std::vector<std::string> added;
};

// Under valgrind the kernel's link leads to valgrind's tool. It gives the
// program its own file from open and readlink, but not from stat or execve.
bool IsEmulated() {
  const Fd file(open(kOwnProgram, O_RDONLY | O_CLOEXEC));
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) == 0 && stat(kOwnProgram, &named) == 0 &&
         (opened.st_ino != named.st_ino || opened.st_dev != named.st_dev);
}

[[gnu::constructor(101)]] void RecordLoadState() {
  load_state = {.pid = getpid(),
                .parent = getppid(),
                .directory = getcwd(nullptr, 0),
                .program = kOwnProgram,
                .emulated = IsEmulated()};
  if (load_state.emulated) {
    if (const char* path = realpath(kOwnProgram, nullptr)) {
      load_state.program = path;
    }
  }
  const ForkGuard guard;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (IsLoaderVariable(*entry)) {
      Inherited<SpawnVariables>(guard).loaders.emplace_back(*entry);
    }
  }
}

// Flag parsers remove from argv what they have used; the kernel's copy is
// whole.
std::vector<std::string> OriginalArguments(int argc, char** argv) {
  const std::string line = ReadProcFile("/proc/self/cmdline");
  if (line.empty()) return {argv, argv + argc};
  std::vector<std::string> arguments;
  for (size_t at = 0; at < line.size(); at += arguments.back().size() + 1) {
    arguments.emplace_back(line.c_str() + at);
  }
  return arguments;
}

}  // namespace

const LoadState& StateAtLoad() { return load_state; }

void RecordStartupState(int argc, char** argv) {
  auto* state = new StartupState{.arguments = OriginalArguments(argc, argv)};
  for (int signal = 1; signal < NSIG; ++signal) {
    sigaction(signal, nullptr, &state->actions[signal]);
  }
  std::fegetenv(&state->floating_point);
  recorded.store(state);
}

const std::vector<std::string>* StartupArguments() {
  const StartupState* state = recorded.load();
  return state ? &state->arguments : nullptr;
}

void AddSpawnVariable(std::string_view entry) {
  const ForkGuard guard;
  Inherited<SpawnVariables>(guard).added.emplace_back(entry);
}

std::string SpawnEnvironment(std::string_view environment,
                             const std::vector<std::string>& chosen) {
  const auto is_chosen = [&](std::string_view entry) {
    return std::ranges::count(chosen, entry.substr(0, entry.find('='))) > 0;
  };
  std::string block;
  const auto add = [&](std::string_view entry) {
    block.append(entry).push_back('\0');
  };
  const ForkGuard guard;
  const SpawnVariables& variables = Inherited<SpawnVariables>(guard);
  for (const std::string& entry : variables.added) add(entry);
  for (const std::string& entry : variables.loaders) {
    if (!is_chosen(entry)) add(entry);
  }
  for (const std::string_view entry :
       absl::StrSplit(environment, '\0', absl::SkipEmpty())) {
    if (!IsLoaderVariable(entry) || is_chosen(entry)) add(entry);
  }
  return block;
}

bool HadThreadsAtInit() {
  const StartupState* state = recorded.load();
  return state != nullptr && state->had_threads;
}

std::vector<int> StartupIgnoredSignals() {
  std::vector<int> ignored;
  const StartupState* state = recorded.load();
  for (int signal = 1; state != nullptr && signal < NSIG; ++signal) {
    if (state->actions[signal].sa_handler == SIG_IGN) ignored.push_back(signal);
  }
  return ignored;
}

void RestoreStartupState() {
  const StartupState* state = recorded.load();
  const struct sigaction by_default = {};
  for (int signal = 1; signal < NSIG; ++signal) {
    // Handlers for faults belong to crash reporters and language runtimes,
    // whose state the child inherits too.
    if (IsFault(signal) || signal == SIGKILL || signal == SIGSTOP) continue;
    sigaction(signal, state ? &state->actions[signal] : &by_default, nullptr);
  }
  std::fesetenv(state ? &state->floating_point : FE_DFL_ENV);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace tine::internal
