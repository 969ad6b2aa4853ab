#include "tine/core/os/internal/proc_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

absl::StatusOr<std::string> TryReadProcFile(const std::string& path) {
  // A Descriptor, since another thread's fork would leak a plain Fd to its
  // child.
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file,
                        Descriptor::Open(OnFork::kClose, "read " + path, [&] {
                          return open(path.c_str(), O_RDONLY | O_CLOEXEC);
                        }));
  std::string text;
  char chunk[4096];
  while (true) {
    const ssize_t size = RetryOnInterrupt(
        [&] { return read(file->get(), chunk, sizeof chunk); });
    if (size <= 0) return text;
    text.append(chunk, size);
  }
}

std::string ReadProcFile(const std::string& path) {
  return TryReadProcFile(path).value_or("");
}

std::optional<int64_t> OwnStatusNumber(std::string_view name, int base) {
  const std::string status = ReadProcFile("/proc/self/status");
  const std::string label = absl::StrCat("\n", name, ":");
  const size_t at = status.find(label);
  if (at == std::string::npos) return std::nullopt;
  return std::strtoll(status.c_str() + at + label.size(), nullptr, base);
}

}  // namespace tine::internal
