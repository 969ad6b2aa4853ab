#include "tine/launcher/process/internal/surroundings/startup_state.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <csignal>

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

[[gnu::constructor(101)]] void RecordLoadState() {
  load_state = {getpid(), getppid(), getcwd(nullptr, 0)};
}

// Handlers for these belong to crash reporters and language runtimes, whose
// state the child inherits too.
bool IsFault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE ||
         signal == SIGILL || signal == SIGABRT || signal == SIGTRAP;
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
    if (IsFault(signal)) continue;
    sigaction(signal, state ? &state->actions[signal] : &by_default, nullptr);
  }
  std::fesetenv(state ? &state->floating_point : FE_DFL_ENV);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace tine::internal
