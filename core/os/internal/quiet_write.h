// Writing to a pipe whose reader may be gone.

#ifndef TINE_CORE_OS_INTERNAL_QUIET_WRITE_H_
#define TINE_CORE_OS_INTERNAL_QUIET_WRITE_H_

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <string_view>

#include "tine/core/os/internal/cancellation.h"

namespace tine::internal {

// Like write(), but it raises no SIGPIPE, which would end the user's program.
inline ssize_t WriteWithoutSigpipe(int fd, std::string_view bytes) {
  const DeferCancellation defer;
  sigset_t pipe_signal;
  sigset_t before;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
  const ssize_t written = write(fd, bytes.data(), bytes.size());
  const int error = errno;
  // The reader may also have gone after a part was written.
  if (written != static_cast<ssize_t>(bytes.size()) &&
      sigismember(&before, SIGPIPE) == 0) {
    const timespec no_wait{};
    sigtimedwait(&pipe_signal, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return written;
}

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_QUIET_WRITE_H_
