#include "tine/serialization/formats/internal/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>

#include "tine/core/os/internal/status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal {
namespace {

absl::Status CheckPlain(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) {
    return absl::InvalidArgumentError(
        "This is a folder. Name a file in it (for a sharded checkpoint, its "
        "index.json)");
  }
  if (S_ISFIFO(status.st_mode)) {
    return absl::InvalidArgumentError(
        "This is a pipe (FIFO). Save its output to a file first");
  }
  if (!S_ISREG(status.st_mode)) {
    return absl::InvalidArgumentError(
        "This is a device or a socket. Name a plain file");
  }
  return status.st_size == 0 ? RefuseOtherKinds("") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("A file name cannot hold a zero byte");
  }
  // Checks the path before opening it, since even opening a pipe or a device
  // has side effects.
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return ErrnoError(errno, "open it");
  TINE_RETURN_IF_ERROR(CheckPlain(status));
  InputFile file;
  TINE_ASSIGN_OR_RETURN(
      file.descriptor, Descriptor::Open(OnFork::kClose, "open it", [&] {
        return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
      }));
  if (fstat(file.descriptor->get(), &status) != 0) {
    return ErrnoError(errno, "inspect it");
  }
  TINE_RETURN_IF_ERROR(CheckPlain(status));
  file.size = static_cast<size_t>(status.st_size);
  return file;
}

absl::Status InputFile::ReadAt(size_t offset, size_t count, void* to) const {
  for (size_t done = 0; done < count;) {
    const ssize_t result = RetryOnInterrupt([&] {
      return pread(descriptor->get(), static_cast<char*>(to) + done,
                   count - done, static_cast<off_t>(offset + done));
    });
    if (result < 0) return ErrnoError(errno, "read it");
    if (result == 0) return Truncated(offset + done, offset + count);
    done += result;
  }
  return absl::OkStatus();
}

}  // namespace tine::internal
