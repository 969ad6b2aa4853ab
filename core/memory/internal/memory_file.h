// Creates and inspects memory files (memfds), and owns mappings of files.

#ifndef TINE_CORE_MEMORY_INTERNAL_MEMORY_FILE_H_
#define TINE_CORE_MEMORY_INTERNAL_MEMORY_FILE_H_

#include <sys/types.h>

#include <atomic>
#include <compare>
#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/fork.h"

namespace tine::internal {

// Owns one mmap, and unmaps it when destroyed.
class Mapping {
 public:
  // Maps the first `size` bytes of `fd`; the flags are mmap's.
  static absl::StatusOr<Mapping> Create(int fd, size_t size, int protection,
                                        int flags);

  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(other.size_),
        unpin_(other.unpin_.exchange(nullptr)),
        origin_(other.origin_) {}
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // Whether this process has page-locked the mapping for a GPU. Thread-safe.
  bool pinned() const {
    return unpin_.load() != nullptr && !origin_.inherited();
  }
  // Marks the mapping as page-locked. The destructor then calls `unpin` before
  // it unmaps. Thread-safe.
  void SetPinned(void (*unpin)(std::byte*)) const {
    origin_ = Origin();
    unpin_.store(unpin);
  }

 private:
  Mapping(std::byte* data, size_t size) : data_(data), size_(size) {}

  std::byte* data_;
  size_t size_;
  mutable std::atomic<void (*)(std::byte*)> unpin_{nullptr};
  mutable Origin origin_;  // The process that pinned the pages.
};

// A file's identity, which is the same through every descriptor, and its size.
struct FileInfo {
  dev_t device = 0;
  ino_t inode = 0;
  size_t size = 0;

  friend auto operator<=>(const FileInfo&, const FileInfo&) = default;
};

// Makes a memory file of zeros. Its size is sealed, so that no process can
// shrink it under another's mapping. `name` shows in /proc. No page is
// allocated yet.
absl::StatusOr<DescriptorPtr> CreateMemoryFile(const char* name, size_t size,
                                               OnFork on_fork);

// Allocates a range of the file's pages now, so that a shortage of memory is an
// error here, and not a SIGBUS later or a kill by the cgroup's limit.
absl::Status ReservePages(int fd, size_t offset, size_t size);

// CreateMemoryFile with all its pages reserved. A forked child closes it.
absl::StatusOr<DescriptorPtr> CreateReservedFile(const char* name, size_t size);

// Describes a file that another process sent. kDataLoss unless it is a regular,
// non-empty file with all of the F_SEAL_ flags in `seals`.
absl::StatusOr<FileInfo> InspectFile(int fd, int seals);

// Maps the first `size` bytes of a memory file that another process sent, to
// read and write. kDataLoss if `file` is null, is smaller, or could shrink.
absl::StatusOr<Mapping> MapSentBlock(const DescriptorPtr& file, size_t size);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_MEMORY_FILE_H_
