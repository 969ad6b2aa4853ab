#include "tine/launcher/batch/internal/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::batch {

namespace fs = std::filesystem;

std::string Shown(const fs::path& path) { return Printable(path.native()); }

absl::Status FileError(std::string_view verb, const fs::path& path) {
  const int error = errno;
  return ErrnoError(error, absl::StrCat(verb, " ", Shown(path)));
}

absl::StatusOr<DescriptorPtr> OpenFile(const fs::path& path, int flags) {
  return Descriptor::Open(OnFork::kClose, "open " + Shown(path), [&] {
    return open(path.c_str(), flags | O_CLOEXEC, DEFFILEMODE);
  });
}

absl::Status ReadPieces(const fs::path& path,
                        absl::FunctionRef<void(std::string_view)> take) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return FileError("read", path);
  if (!S_ISREG(status.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Shown(path), " is a ",
        S_ISDIR(status.st_mode) ? "folder" : "pipe, socket or device",
        ", not a plain file"));
  }
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file, OpenFile(path, O_RDONLY));
  std::array<char, 32 << 10> buffer;
  while (true) {
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    const ssize_t size = RetryOnInterrupt(
        [&] { return read(file->get(), buffer.data(), buffer.size()); });
    if (size < 0) return FileError("read", path);
    if (size == 0) return absl::OkStatus();
    take(std::string_view(buffer.data(), size));
  }
}

absl::Status MakeFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error) return absl::OkStatus();
  return ErrnoError(error.value(), "create the folder " + Shown(path));
}

absl::Status ReadFolder(
    const fs::path& path,
    absl::FunctionRef<void(const fs::directory_entry&)> take) {
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    take(*entry);
  }
  if (!error) return absl::OkStatus();
  return ErrnoError(error.value(), "list " + Shown(path));
}

}  // namespace tine::internal::batch
