#include "tine/launcher/internal/trace/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/trace/worker_log.h"

namespace tine::internal {
namespace {

constexpr std::string_view kSeparator = ",\n";
constexpr std::string_view kArrayEnd = "\n]\n";
constexpr size_t kPage = 4096;
constexpr size_t kFlushSize = 64 << 10;
// For one more event and the last mark, each with its padding.
constexpr size_t kReserve = 3 * kPage;

using MarkText = std::array<char, 256>;

std::string_view FormatMark(MarkText& text, const char* name,
                            const char* cause) {
  const int size = std::snprintf(
      text.data(), text.size(),
      R"({"ph":"i","s":"g","cat":"trace","name":"%.40s","pid":1,"tid":1,)"
      R"("ts":%)" PRId64 R"(,"args":{"cause":"%.80s"}})",
      name, TraceNow() / 1000, cause);
  return {text.data(), static_cast<size_t>(std::max(size, 0))};
}

// Returns 0 or an errno.
int WriteAt(int fd, std::string_view bytes, size_t offset) {
  while (!bytes.empty()) {
    const ssize_t count = RetryOnInterrupt([&] {
      return pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    });
    if (count <= 0) return count < 0 ? errno : EIO;
    bytes.remove_prefix(count);
    offset += count;
  }
  return 0;
}

}  // namespace

absl::StatusOr<TraceFile> TraceFile::Create(const std::string& path,
                                            size_t limit) {
  const std::string action = absl::StrCat("write ", Printable(path));
  // To write past this limit would raise SIGXFSZ.
  if (rlimit most{}; getrlimit(RLIMIT_FSIZE, &most) == 0) {
    limit = std::min<rlim_t>(limit, most.rlim_cur);
  }
  if (limit < kReserve) return ErrnoError(EFBIG, action);
  // O_NONBLOCK, or a FIFO would block with forks held off.
  TINE_ASSIGN_OR_RETURN(
      DescriptorPtr file, Descriptor::Open(OnFork::kClose, action, [&] {
        return open(path.c_str(),
                    O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
                    0666);
      }));
  const int fd = file->get();
  if (struct stat status{};
      fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot ", action, ": it is not a plain file"));
  }
  // A file system that has no locks is no reason to refuse.
  if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::AlreadyExistsError(
        absl::StrCat("Cannot ", action, ": another trace is going there"));
  }
  TraceFile trace(std::move(file), limit);
  trace.pending_ = "[\n";
  MarkText text;
  trace.pending_ += FormatMark(text, "trace begins", "TINE_TRACE");
  const int error = ftruncate(fd, 0) == 0 ? trace.Write() : errno;
  if (error != 0) return ErrnoError(error, action);
  return trace;
}

TraceFile::TraceFile(DescriptorPtr file, size_t limit)
    : file_(std::move(file)), limit_(limit) {
  pending_.reserve(kFlushSize + kReserve);
}

void TraceFile::Add(std::string_view event) {
  if (ended_ || event.size() > kLargestEvent) return;
  if (written_ + pending_.size() + kReserve > limit_) {
    return End("The file reached its size limit");
  }
  Append(event);
  if (pending_.size() >= kFlushSize) Flush();
}

void TraceFile::AddMark(const char* name, const char* cause) {
  MarkText text;
  Add(FormatMark(text, name, cause));
}

// SIGKILL can cut a write short, but only between pages. No event straddles
// two, so the file then lacks only its closing bracket, which the format
// allows.
void TraceFile::Append(std::string_view event) {
  const size_t room = kPage - (written_ + pending_.size()) % kPage;
  if (kSeparator.size() + event.size() + kArrayEnd.size() > room) {
    pending_.append(room, ' ');
  }
  pending_.append(kSeparator).append(event);
}

int TraceFile::Write() {
  const size_t size = pending_.size();
  pending_.append(kArrayEnd);
  const int error = WriteAt(file_->get(), pending_, written_);
  pending_.clear();
  if (error == 0) {
    written_ += size;
  } else if (ftruncate(file_->get(),
                       static_cast<off_t>(written_ + kArrayEnd.size())) == 0) {
    WriteAt(file_->get(), kArrayEnd, written_);
  }
  return error;
}

void TraceFile::Flush() {
  if (ended_ || pending_.empty()) return;
  if (const int error = Write(); error != 0) {
    End(error == ENOSPC || error == EDQUOT ? "The disk is full"
                                           : "A write to the file failed");
  }
}

void TraceFile::End(const char* cause) {
  MarkText text;
  Append(FormatMark(text, "trace ends", cause));
  Write();
  ended_ = true;
}

}  // namespace tine::internal
