#include "tine/core/os/fd.h"

#include <unistd.h>

#include <cerrno>

#include "tine/core/os/internal/cancellation.h"

namespace tine {

Fd::~Fd() {
  if (fd_ < 0) return;
  // Callers often read errno after a local Fd has gone out of scope.
  const int saved = errno;
  const internal::DeferCancellation defer;
  close(fd_);
  errno = saved;
}

}  // namespace tine
