#include "tine/core/tensor/cpu_ipc.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/mapped_storage.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/layout.h"

namespace tine {
namespace {

using internal::HandleKind;
using internal::StoragePtr;
using internal::TensorAccess;

// F_SEAL_FUTURE_WRITE, which the headers of Linux before 5.1 lack.
constexpr int kSealFutureWrite = 0x10;

absl::Status CheckReadableFile(int fd, int flags) {
  struct stat status{};
  if (flags < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
      (flags & O_PATH) != 0 || (flags & O_ACCMODE) == O_WRONLY) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Descriptor ", fd,
        " is not a file that is open for reading. Pass a memfd, and check that "
        "this process was given it"));
  }
  if (status.st_size > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The file of descriptor ", fd,
                   " is empty. Give it a size with ftruncate"));
}

// Returns all of the file's seals.
absl::StatusOr<int> SealAgainstShrinking(int fd, bool can_write) {
  // If this fails, the file may have the seal already.
  fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK);
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals >= 0 && (seals & F_SEAL_SHRINK) != 0) return seals;
  const bool needs_writer =
      !can_write && seals >= 0 && (seals & F_SEAL_SEAL) == 0;
  return absl::FailedPreconditionError(absl::StrCat(
      "The file of descriptor ", fd, " could shrink while it is mapped, and ",
      needs_writer ? "a read-only descriptor cannot seal it. Have its maker "
                     "add F_SEAL_SHRINK"
                   : "cannot be sealed. Make it with memfd_create and "
                     "MFD_ALLOW_SEALING"));
}

HandleKind KindFor(int seals, bool can_write) {
  if ((seals & F_SEAL_WRITE) != 0) return HandleKind::kFrozen;
  return can_write && (seals & kSealFutureWrite) == 0 ? HandleKind::kShared
                                                      : HandleKind::kFile;
}

absl::StatusOr<StoragePtr> MapForeignFile(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  TINE_RETURN_IF_ERROR(CheckReadableFile(fd, flags));
  TINE_ASSIGN_OR_RETURN(
      internal::DescriptorPtr file,
      internal::Descriptor::Duplicate(internal::OnFork::kClose, fd));
  const bool can_write = (flags & O_ACCMODE) == O_RDWR;
  TINE_ASSIGN_OR_RETURN(const int seals, SealAgainstShrinking(fd, can_write));
  // This reads the size again, now that it can no longer fall.
  return internal::MapStorage(KindFor(seals, can_write), std::move(file));
}

}  // namespace

absl::StatusOr<ExportedTensor> ExportSharedTensor(const Tensor& tensor) try {
  if (!tensor.device().is_cpu()) {
    return absl::InvalidArgumentError(
        "A GPU tensor has no descriptor. Use cuda::ExportIpcHandle");
  }
  const StoragePtr& storage = TensorAccess::storage(tensor);
  if (tensor.size() == 0) {
    return absl::InvalidArgumentError(
        "A tensor with no elements has no memory to export. Send its shape");
  }
  if (!storage->shared()) {
    return absl::InvalidArgumentError(
        "A private tensor has no descriptor. Make it with `.shared = true`, or "
        "export a copy made with Share or Freeze");
  }
  TINE_ASSIGN_OR_RETURN(const internal::Handle handle, storage->Export());
  const int file = handle.descriptors.front()->get();
  // A read-only view of writable memory needs a descriptor that cannot write.
  Fd fd(handle.kind == HandleKind::kShared && !tensor.is_writable()
            ? open(internal::ProcPathOf(file).c_str(), O_RDONLY | O_CLOEXEC)
            : fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!fd.valid()) return internal::ErrnoError(errno, "export a tensor");
  return ExportedTensor{
      .fd = std::move(fd),
      .layout = {.dtype = tensor.dtype(),
                 .shape = {tensor.shape().begin(), tensor.shape().end()},
                 .strides = {tensor.strides().begin(), tensor.strides().end()},
                 .byte_offset = TensorAccess::offset(tensor)}};
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<Tensor> OpenSharedTensor(int fd,
                                        const TensorLayout& layout) try {
  TINE_RETURN_IF_ERROR(
      internal::DenseBytes(layout.dtype, layout.shape).status());
  const internal::DimVector dense = internal::RowMajorStrides(layout.shape);
  TINE_ASSIGN_OR_RETURN(StoragePtr storage, MapForeignFile(fd));
  return TensorAccess::Make(
      std::move(storage), layout.byte_offset, layout.dtype, layout.shape,
      layout.strides.empty() ? Dims(dense) : Dims(layout.strides));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
