// The signals that a process brings on itself by a bug, as opposed to those
// that are sent to stop it.

#ifndef TINE_CORE_OS_INTERNAL_FAULT_SIGNALS_H_
#define TINE_CORE_OS_INTERNAL_FAULT_SIGNALS_H_

#include <algorithm>
#include <array>
#include <csignal>

namespace tine::internal {

inline constexpr std::array kFaultSignals = {SIGSEGV, SIGBUS,  SIGFPE, SIGILL,
                                             SIGABRT, SIGTRAP, SIGSYS};

inline bool IsFault(int signal) {
  return std::ranges::find(kFaultSignals, signal) != kFaultSignals.end();
}

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_FAULT_SIGNALS_H_
