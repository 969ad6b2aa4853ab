#include "tine/launcher/process/internal/parent/process_state.h"

#include <cstdlib>
#include <new>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/proc_file.h"

namespace tine::internal {

std::optional<ProcessState> ReadProcessState(pid_t pid) try {
  // "<pid> (<name>) <state> <parent's pid> ...", where the name may be
  // anything.
  const std::string stat = ReadProcFile(absl::StrCat("/proc/", pid, "/stat"));
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos || name_end + 3 > stat.size()) {
    return std::nullopt;
  }
  const char* fields = &stat[name_end + 2];
  return ProcessState{fields[0],
                      static_cast<pid_t>(std::strtol(fields + 1, nullptr, 10))};
} catch (const std::bad_alloc&) {
  return std::nullopt;
}

bool IsTraced(pid_t pid) try {
  const std::string status =
      ReadProcFile(absl::StrCat("/proc/", pid, "/status"));
  return status.find("\nTracerPid:\t") != std::string::npos &&
         status.find("\nTracerPid:\t0\n") == std::string::npos;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace tine::internal
