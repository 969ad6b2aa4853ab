#include "tine/core/os/internal/proc_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

std::string ReadProcFile(const std::string& path) {
  // A Descriptor, since another thread's fork would leak a plain Fd to its
  // child.
  const absl::StatusOr<DescriptorPtr> file = Descriptor::Open(
      OnFork::kClose, "open",
      [&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string text;
  char chunk[4096];
  while (file.ok()) {
    const ssize_t size = RetryOnInterrupt(
        [&] { return read((*file)->get(), chunk, sizeof chunk); });
    if (size <= 0) break;
    text.append(chunk, size);
  }
  return text;
}

}  // namespace tine::internal
