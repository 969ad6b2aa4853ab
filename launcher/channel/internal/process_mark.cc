#include "tine/launcher/channel/internal/process_mark.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "tine/core/os/internal/fork.h"

namespace tine::internal {
namespace {

// 0 if it is unknown.
uint32_t NamespaceOf(uint64_t name) { return name >> 32; }

struct OwnName {
  OwnName() {
    struct stat info{};
    stat("/proc/self/ns/pid", &info);
    value = info.st_ino << 32 | static_cast<uint32_t>(getpid());
  }

  uint64_t value;
};

}  // namespace

uint64_t OwnProcessName() { return PerProcess<OwnName>().value; }

bool ProcessMark::FreeIfDead(uint64_t name) {
  uint64_t holder = holder_;
  if (holder == 0) return true;
  // A pid from another namespace says nothing here.
  return NamespaceOf(name) != 0 && NamespaceOf(holder) == NamespaceOf(name) &&
         kill(static_cast<pid_t>(holder), 0) != 0 && errno == ESRCH &&
         holder_.compare_exchange_strong(holder, 0);
}

}  // namespace tine::internal
