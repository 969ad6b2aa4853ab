#include "tine/core/os/internal/atomic_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr size_t kBufferSize = 64 << 10;

std::filesystem::path FolderOf(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// A unique name for an unfinished file. It includes the time, which tells apart
// machines and containers that share a folder and a pid.
std::string PartialPathBeside(const std::filesystem::path& path,
                              std::string_view tag) {
  static constinit std::atomic<uint64_t> count{0};
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return FolderOf(path) / absl::StrCat(kPartialFilePrefix, tag, getpid(), "-",
                                       count++, "-", absl::Hex(now.count()));
}

std::string Writing(const std::filesystem::path& path) {
  return absl::StrCat("write ", Printable(path.native()));
}

absl::Status SyncFolderOf(const std::filesystem::path& path) {
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr folder,
                        Descriptor::Open(OnFork::kClose, Writing(path), [&] {
                          return open(FolderOf(path).c_str(),
                                      O_RDONLY | O_DIRECTORY | O_CLOEXEC);
                        }));
  // Some file systems cannot sync a folder, and say EINVAL.
  if (fsync(folder->get()) == 0 || errno == EINVAL) return absl::OkStatus();
  const int error = errno;
  return ErrnoError(error, Writing(path));
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path, bool sync,
                       std::string partial_tag)
    : path_(std::move(path)),
      sync_(sync),
      partial_tag_(std::move(partial_tag)) {}

AtomicFile::AtomicFile(AtomicFile&& other) noexcept
    : path_(std::move(other.path_)),
      sync_(other.sync_),
      partial_tag_(std::move(other.partial_tag_)),
      file_(std::move(other.file_)),
      partial_path_(std::exchange(other.partial_path_, {})),
      buffer_(std::move(other.buffer_)),
      size_(other.size_),
      status_(std::move(other.status_)),
      origin_(other.origin_) {}

AtomicFile::~AtomicFile() {
  if (!partial_path_.empty() && !origin_.inherited()) {
    unlink(partial_path_.c_str());
  }
}

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::filesystem::path& path,
                                              AtomicFileOptions options) {
  if (path.empty() || path.native().find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", Printable(path.native()), "\" is not a file name"));
  }
  AtomicFile file(path, options.sync, std::move(options.partial_tag));
  struct stat old{};
  const bool replaces = stat(path.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) return file.Failure(errno);
  if (replaces) {
    if (!S_ISREG(old.st_mode)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Cannot ", Writing(path), ": it is a ",
          S_ISDIR(old.st_mode) ? "folder" : "pipe, socket or device",
          ". Name a plain file"));
    }
    std::error_code error;
    std::filesystem::path target = std::filesystem::canonical(path, error);
    if (error) return file.Failure(error.value());
    file.path_ = std::move(target);
  }
  TINE_RETURN_IF_ERROR(file.Open(options.nameless));
  // This fails only where files have no permissions of their own.
  if (replaces) fchmod(file.file_->get(), old.st_mode & ACCESSPERMS);
  return file;
}

absl::Status AtomicFile::Open(bool nameless) {
  const auto create = [&](const std::string& path, int flags) {
    return Descriptor::Open(OnFork::kClose, Writing(path_), [&] {
      return open(path.c_str(), flags | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
    });
  };
  if (nameless) {
    absl::StatusOr<DescriptorPtr> file = create(FolderOf(path_), O_TMPFILE);
    // Without privilege, an O_TMPFILE file can get a name only through /proc.
    if (file.ok() && access(ProcPathOf((*file)->get()).c_str(), F_OK) == 0) {
      file_ = *std::move(file);
      return absl::OkStatus();
    }
  }
  std::string partial_path = PartialPathBeside(path_, partial_tag_);
  TINE_ASSIGN_OR_RETURN(file_, create(partial_path, O_CREAT | O_EXCL));
  partial_path_ = std::move(partial_path);
  return absl::OkStatus();
}

absl::Status AtomicFile::Write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kBufferSize) {
    status_.Update(WriteNow(buffer_));
    buffer_.clear();
  }
  if (bytes.size() > kBufferSize) {
    status_.Update(WriteNow(bytes));
  } else {
    buffer_.append(bytes);
  }
  return status_;
}

absl::Status AtomicFile::WriteNow(std::string_view bytes) {
  TINE_RETURN_IF_ERROR(status_);
  size_ += bytes.size();
  // Checks the file size limit first, since the kernel enforces it with
  // SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ > limit.rlim_cur) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Cannot ", Writing(path_), ": the file size limit is ",
                     limit.rlim_cur, " bytes. Raise it with `ulimit -f`"));
  }
  while (!bytes.empty()) {
    const ssize_t written = RetryOnInterrupt(
        [&] { return write(file_->get(), bytes.data(), bytes.size()); });
    if (written < 0) return Failure(errno);
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() && {
  TINE_RETURN_IF_ERROR(WriteNow(buffer_));
  if (sync_ && fsync(file_->get()) != 0) return Failure(errno);
  TINE_RETURN_IF_ERROR(Publish());
  return sync_ ? SyncFolderOf(path_) : absl::OkStatus();
}

absl::Status AtomicFile::Publish() {
  if (partial_path_.empty()) {
    const std::string source = ProcPathOf(file_->get());
    const auto link_as = [&](const std::string& name) {
      return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(),
                    AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(path_.native())) return absl::OkStatus();
    if (errno != EEXIST) return Failure(errno);
    // Only rename can replace a file, and it needs a name to start from.
    std::string partial_path = PartialPathBeside(path_, partial_tag_);
    if (!link_as(partial_path)) return Failure(errno);
    partial_path_ = std::move(partial_path);
  } else {
    // NFS reports a full disk only when a descriptor, any one, is closed.
    const DeferCancellation defer;
    const int copy = fcntl(file_->get(), F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || (close(copy) != 0 && errno != EINTR)) return Failure(errno);
  }
  if (rename(partial_path_.c_str(), path_.c_str()) != 0) return Failure(errno);
  partial_path_.clear();
  return absl::OkStatus();
}

absl::Status AtomicFile::Failure(int error) const {
  return ErrnoError(error, Writing(path_));
}

absl::Status WriteFileAtomically(const std::filesystem::path& path,
                                 std::string_view bytes,
                                 AtomicFileOptions options) {
  TINE_ASSIGN_OR_RETURN(AtomicFile file,
                        AtomicFile::Create(path, std::move(options)));
  TINE_RETURN_IF_ERROR(file.Write(bytes));
  return std::move(file).Commit();
}

}  // namespace tine::internal
