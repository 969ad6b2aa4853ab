#include "tine/launcher/batch/internal/io/log.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

std::string Checksum(std::string_view text) {
  return absl::StrCat(absl::Hex(ShortDigest(text), absl::kZeroPad16));
}

std::string Format(const LogEntry& entry) {
  const std::string text = absl::StrCat(
      entry.done ? "done" : "failed", "\t", absl::CEscape(entry.name), "\t",
      entry.input_fingerprint, "\t", entry.result);
  return absl::StrCat(Checksum(text), "\t", text);
}

std::optional<LogEntry> Parse(std::string_view line) {
  const std::vector<std::string_view> fields =
      absl::StrSplit(line, absl::MaxSplits('\t', 4));
  std::string name;
  if (fields.size() != 5 ||
      fields[0] != Checksum(line.substr(fields[0].size() + 1)) ||
      // Other kinds of line are left for later versions to add.
      (fields[1] != "done" && fields[1] != "failed") ||
      !absl::CUnescape(fields[2], &name)) {
    return std::nullopt;
  }
  return LogEntry{.done = fields[1] == "done",
                  .name = std::move(name),
                  .input_fingerprint = std::string(fields[3]),
                  .result = std::string(fields[4])};
}

}  // namespace

fs::path RecordFolderBeside(const fs::path& file) {
  return file.parent_path() /
         absl::StrCat(".", file.filename().native(), kRecordName);
}

Log::Log(fs::path folder, Shard shard)
    : folder_(std::move(folder)),
      own_path_(folder_ / absl::StrCat("part-", shard.index, "-of-",
                                       shard.count, ".log")) {}

uint32_t Log::PartNumber(const fs::path& path) {
  const auto number = std::ranges::find(parts_, path) - parts_.begin();
  if (std::cmp_equal(number, parts_.size())) parts_.push_back(path);
  return static_cast<uint32_t>(number);
}

absl::Status Log::Scan(
    absl::FunctionRef<void(const LogEntry&, LogLocation)> take) {
  TINE_RETURN_IF_ERROR(
      ReadFolder(folder_, [&](const fs::directory_entry& file) {
        if (file.path().extension() == ".log") PartNumber(file.path());
      }));
  for (uint32_t part = 0; part < parts_.size(); ++part) {
    std::string line;
    uint64_t offset = 0;
    TINE_RETURN_IF_ERROR(ReadPieces(parts_[part], [&](std::string_view piece) {
      for (size_t end = 0; (end = piece.find('\n')) != piece.npos;) {
        line.append(piece.substr(0, end));
        piece.remove_prefix(end + 1);
        if (const std::optional<LogEntry> entry = Parse(line)) {
          take(*entry, {offset, static_cast<uint32_t>(line.size()), part});
        }
        offset += line.size() + 1;
        line.clear();
      }
      line.append(piece);
    }));
  }
  return absl::OkStatus();
}

absl::Status Log::RemoveScanned() {
  for (const fs::path& path : std::exchange(parts_, {})) {
    if (unlink(path.c_str()) != 0) return FileError("remove", path);
  }
  return absl::OkStatus();
}

absl::StatusOr<LogEntry> Log::Read(LogLocation location) {
  const fs::path& path = parts_[location.part];
  if (!readers_.contains(location.part)) {
    // There may be more shards than descriptors.
    constexpr size_t kMaxOpen = 128;
    if (readers_.size() == kMaxOpen) readers_.erase(readers_.begin());
    TINE_ASSIGN_OR_RETURN(DescriptorPtr file, OpenFile(path, O_RDONLY));
    readers_[location.part] = std::move(file);
  }
  std::string line(location.size, '\0');
  if (pread(readers_[location.part]->get(), line.data(), line.size(),
            static_cast<off_t>(location.offset)) < 0) {
    return FileError("read", path);
  }
  if (std::optional<LogEntry> entry = Parse(line)) return *std::move(entry);
  return absl::DataLossError(
      absl::StrCat(Shown(path), " changed during the run. Run the job again"));
}

absl::StatusOr<LogLocation> Log::Append(const LogEntry& entry) {
  if (writer_ == nullptr) {
    TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                          OpenFile(own_path_, O_WRONLY | O_CREAT));
    struct stat status{};
    if (fstat(file->get(), &status) != 0) return FileError("write", own_path_);
    writer_ = std::move(file);
    own_part_ = PartNumber(own_path_);
    written_ = status.st_size;
    // Ends the line that a killed run may have left torn.
    if (written_ > 0) unwritten_ = "\n";
  }
  const std::string line = Format(entry);
  const LogLocation location = {written_ + unwritten_.size(),
                                static_cast<uint32_t>(line.size()), own_part_};
  absl::StrAppend(&unwritten_, line, "\n");
  return location;
}

absl::Status Log::Flush() {
  if (unwritten_.empty()) return absl::OkStatus();
  // The kernel would answer with SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
      written_ + unwritten_.size() > limit.rlim_cur) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "Cannot write ", Shown(own_path_), ": the file size limit is ",
        limit.rlim_cur, " bytes. Raise it with `ulimit -f`"));
  }
  while (!unwritten_.empty()) {
    const ssize_t size = RetryOnInterrupt([&] {
      return pwrite(writer_->get(), unwritten_.data(), unwritten_.size(),
                    static_cast<off_t>(written_));
    });
    if (size < 0) return FileError("write", own_path_);
    written_ += size;
    unwritten_.erase(0, size);
  }
  return absl::OkStatus();
}

absl::Status Log::Sync() {
  TINE_RETURN_IF_ERROR(Flush());
  if (writer_ == nullptr || fdatasync(writer_->get()) == 0) {
    return absl::OkStatus();
  }
  return FileError("write", own_path_);
}

}  // namespace tine::internal::batch
