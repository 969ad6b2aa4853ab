#include "tine/core/memory/internal/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/cgroup_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Checks `size` against the file size limit and the machine's memory. The
// kernel enforces both by a signal, not an error: SIGXFSZ for the first, and
// the out-of-memory killer for the second.
absl::Status CheckFits(size_t size) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Cannot share ", size, " bytes: the file size limit is ",
                     limit.rlim_cur, ". Raise it with `ulimit -f`"));
  }
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return absl::OkStatus();
  const size_t total =
      (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (size <= total) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("Cannot share ", size, " bytes: the machine has only ",
                   total, " of memory and swap"));
}

}  // namespace

absl::StatusOr<Mapping> Mapping::Create(int fd, size_t size, int protection,
                                        int flags) {
  void* data = mmap(nullptr, size, protection, flags, fd, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    return ErrnoError(error, absl::StrCat("map ", size, " bytes"));
  }
  return Mapping(static_cast<std::byte*>(data), size);
}

Mapping::~Mapping() {
  if (pinned()) unpin_.load()(data_);
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<DescriptorPtr> CreateMemoryFile(const char* name, size_t size,
                                               OnFork on_fork) {
  TINE_RETURN_IF_ERROR(CheckFits(size));
  TINE_ASSIGN_OR_RETURN(
      DescriptorPtr file, Descriptor::Open(on_fork, "make shared memory", [&] {
        return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
      }));
  if (ftruncate(file->get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file->get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    const int error = errno;
    return ErrnoError(error,
                      absl::StrCat("make ", size, " bytes of shared memory"));
  }
  return file;
}

absl::Status ReservePages(int fd, size_t offset, size_t size) {
  // Allocates in steps: a signal undoes a whole fallocate, so a long one might
  // never finish under a profiler's timer.
  constexpr size_t kStep = 2 << 20;
  for (size_t done = 0; done < size; done += kStep) {
    // Not only at the start: other processes may be allocating too.
    if (done % (8 * kStep) == 0) {
      TINE_RETURN_IF_ERROR(CheckCgroupsHaveRoom(size - done));
    }
    const int result = RetryOnInterrupt([&] {
      return fallocate(fd, 0, static_cast<off_t>(offset + done),
                       static_cast<off_t>(std::min(kStep, size - done)));
    });
    if (result == 0) continue;
    const int error = errno;
    if (error == EOPNOTSUPP || error == ENOSYS) break;
    return ErrnoError(
        error, absl::StrCat("reserve ", size, " bytes of shared memory"));
  }
  return absl::OkStatus();
}

absl::StatusOr<DescriptorPtr> CreateReservedFile(const char* name,
                                                 size_t size) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateMemoryFile(name, size, OnFork::kClose));
  TINE_RETURN_IF_ERROR(ReservePages(file->get(), 0, size));
  return file;
}

absl::StatusOr<FileInfo> InspectFile(int fd, int seals) {
  // Checks the seals first, since the size of an unsealed file can still
  // change.
  if (seals != 0) {
    const int present = fcntl(fd, F_GET_SEALS);
    if (present < 0 || (present & seals) != seals) {
      return absl::DataLossError("A message holds memory that is not sealed");
    }
  }
  struct stat status{};
  if (fstat(fd, &status) != 0) return ErrnoError(errno, "inspect a descriptor");
  if (!S_ISREG(status.st_mode) || status.st_size <= 0) {
    return absl::DataLossError("Cannot map what is empty or not a plain file");
  }
  return FileInfo{status.st_dev, status.st_ino,
                  static_cast<size_t>(status.st_size)};
}

absl::StatusOr<Mapping> MapSentBlock(const DescriptorPtr& file, size_t size) {
  TINE_ASSIGN_OR_RETURN(const FileInfo info,
                        InspectFile(file ? file->get() : -1, F_SEAL_SHRINK));
  if (info.size < size) {
    return absl::DataLossError("A peer sent too small a block of memory");
  }
  return Mapping::Create(file->get(), size, PROT_READ | PROT_WRITE, MAP_SHARED);
}

}  // namespace tine::internal
