#include "tine/launcher/channel/internal/turn_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/byte_lock.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/proc_file.h"

namespace tine::internal {
namespace {

// A holder needs microseconds, so one that takes this long may be stopped.
constexpr std::chrono::microseconds kUsualWait(500);
constexpr std::chrono::milliseconds kShortestWait(100);
// For a holder that does not show as stopped: one that is frozen, or in another
// PID namespace.
constexpr std::chrono::seconds kLongestWait(1);

// A record lock belongs to a whole process, so its threads need another.
struct ThreadTurns {
  std::mutex mutex;
};

// False only if another process has the lock.
bool SetLock(int socket, off_t byte, int16_t type) {
  struct flock lock = ByteRange(type, byte);
  return fcntl(socket, F_SETLK, &lock) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

// By a signal or by a debugger.
bool HolderIsStopped(int socket, off_t byte) {
  struct flock lock = ByteRange(F_WRLCK, byte);
  if (fcntl(socket, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
    return false;
  }
  // "pid (name) state ..."
  const std::string stat =
      ReadProcFile(absl::StrCat("/proc/", lock.l_pid, "/stat"));
  const size_t name_end = stat.rfind(") ");
  return name_end != std::string::npos &&
         (stat[name_end + 2] == 'T' || stat[name_end + 2] == 't');
}

}  // namespace

TurnLock::TurnLock(int socket, Deadline deadline)
    : socket_(socket), threads_(PerProcess<ThreadTurns>().mutex) {
  Deadline first_met = kNever;
  while (!SetLock(socket_, byte_, F_WRLCK)) {
    threads_.unlock();
    const Deadline now = Clock::now();
    if (first_met == kNever) deadline = std::max(deadline, now + kShortestWait);
    first_met = std::min(first_met, now);
    const Clock::duration waited = now - first_met;
    if (waited >= kLongestWait ||
        (waited >= kUsualWait && HolderIsStopped(socket_, byte_))) {
      ++byte_;
      first_met = now;
    } else if (now >= deadline) {
      return;
    } else {
      std::this_thread::sleep_for(std::clamp<Clock::duration>(
          waited / 4, std::chrono::microseconds(20), kUsualWait * 4));
    }
    threads_.lock();
  }
  held_ = true;
}

TurnLock::~TurnLock() {
  if (held_) SetLock(socket_, byte_, F_UNLCK);
}

}  // namespace tine::internal
