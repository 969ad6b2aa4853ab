// Writes a file atomically, so that readers see either all of it or none.

#ifndef TINE_CORE_OS_INTERNAL_ATOMIC_FILE_H_
#define TINE_CORE_OS_INTERNAL_ATOMIC_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/fork.h"

namespace tine::internal {

// The start of the name that an unfinished file has, when it needs one. SIGKILL
// can leave such a file behind only on a file system without O_TMPFILE, or
// between the two system calls that replace an existing file.
inline constexpr std::string_view kPartialFilePrefix = ".tine-partial-";

struct AtomicFileOptions {
  // Whether Commit waits for the disk, so that the file survives a power cut.
  bool sync = false;
  // Whether to try O_TMPFILE. Tests turn it off to imitate a file system that
  // lacks it.
  bool nameless = true;
  // Follows kPartialFilePrefix in the unfinished file's name, so that a writer
  // can tell its own leftovers from those of others.
  std::string partial_tag = {};
};

// A file that is being written. Nothing changes at its path until Commit, and
// destroying it before then discards what was written. An existing file is
// replaced and keeps its permissions, and a symbolic link to one is followed.
// Calls block on the disk. Not thread-safe.
class AtomicFile {
 public:
  // Starts the file. The folder that holds `path` must exist.
  static absl::StatusOr<AtomicFile> Create(const std::filesystem::path& path,
                                           AtomicFileOptions options = {});

  AtomicFile(AtomicFile&& other) noexcept;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  // Appends `bytes`, buffering small writes. After an error, Commit fails too.
  absl::Status Write(std::string_view bytes);
  // Gives the finished file its path, in one step.
  absl::Status Commit() &&;

 private:
  AtomicFile(std::filesystem::path path, bool sync, std::string partial_tag);

  absl::Status Open(bool nameless);
  absl::Status WriteNow(std::string_view bytes);
  absl::Status Publish();
  absl::Status Failure(int error) const;

  std::filesystem::path path_;
  bool sync_;
  std::string partial_tag_;
  DescriptorPtr file_;
  std::string partial_path_;  // Empty while the file has no name.
  std::string buffer_;
  uint64_t size_ = 0;
  absl::Status status_;
  Origin origin_;
};

// Creates, writes and commits an AtomicFile that holds `bytes`.
absl::Status WriteFileAtomically(const std::filesystem::path& path,
                                 std::string_view bytes,
                                 AtomicFileOptions options = {});

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_ATOMIC_FILE_H_
