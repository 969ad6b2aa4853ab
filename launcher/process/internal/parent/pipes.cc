#include "tine/launcher/process/internal/parent/pipes.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/quiet_write.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/witness.h"

namespace tine::internal {
namespace {

// Takes all that the pipe holds, and returns whether that was anything.
bool ReadWhatIsThere(int pipe, std::string& text) {
  int size = 0;
  ioctl(pipe, FIONREAD, &size);
  // First, so that a lack of memory loses nothing.
  const size_t before = text.size();
  text.resize(before + size);
  const DeferCancellation defer;
  const ssize_t got = size > 0 ? read(pipe, &text[before], size) : 0;
  text.resize(before + std::max<ssize_t>(got, 0));
  return got > 0;
}

}  // namespace

absl::StatusOr<bool> Pipes::Exchange(std::string_view input, int exited,
                                     Deadline deadline) {
  CheckWitness();
  DescriptorPtr& in = ends[STDIN_FILENO];
  if (in) fcntl(in->get(), F_SETFL, O_NONBLOCK);
  const auto number = [&](int stream) {
    return ends[stream] ? ends[stream]->get() : -1;
  };
  while (true) {
    if (written >= input.size()) in = nullptr;
    if (std::max({number(0), number(1), number(2)}) < 0) return true;
    pollfd watched[] = {{number(0), POLLOUT, 0},
                        {number(1), POLLIN, 0},
                        {number(2), POLLIN, 0},
                        {exited, POLLIN, 0}};
    if (poll(watched, 4, MillisecondsUntil(deadline)) < 0 && errno != EINTR) {
      return ErrnoError(errno, "wait for a child's pipes");
    }
    // A descendant that left the child's process group may hold them for ever.
    const bool is_over = watched[3].revents != 0;
    if (watched[0].revents != 0) {
      const ssize_t size =
          WriteWithoutSigpipe(in->get(), input.substr(written));
      written += std::max<ssize_t>(size, 0);
      // A child need not read all of its input.
      if (size < 0 && errno != EAGAIN && errno != EINTR) written = input.size();
    }
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      if (ends[stream] && (is_over || watched[stream].revents != 0) &&
          !ReadWhatIsThere(number(stream), text[stream])) {
        ends[stream] = nullptr;
      }
    }
    if (is_over) ends = {};
    if (ends != decltype(ends)() && Clock::now() >= deadline) return false;
  }
}

}  // namespace tine::internal
