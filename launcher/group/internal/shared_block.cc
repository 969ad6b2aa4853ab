#include "tine/launcher/group/internal/shared_block.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <new>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"

namespace tine::internal {

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Create(
    size_t size) try {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateMemoryFile("tine-sync", size, OnFork::kClose));
  TINE_RETURN_IF_ERROR(ReservePages(file->get(), 0, size));
  return Open(std::move(file), size);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Open(
    DescriptorPtr file, size_t size) {
  TINE_ASSIGN_OR_RETURN(const FileInfo info,
                        InspectFile(file ? file->get() : -1, /*seals=*/0));
  if (info.size < size) {
    return absl::DataLossError("A peer sent too small a block of memory");
  }
  TINE_ASSIGN_OR_RETURN(
      Mapping mapping,
      Mapping::Create(file->get(), size, PROT_READ | PROT_WRITE, MAP_SHARED));
  return std::make_shared<SharedBlock>(
      SharedBlock{std::move(file), std::move(mapping)});
}

absl::Status CheckUsable(const SharedBlock* block) try {
  if (block != nullptr && block->file->get() >= 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "This barrier, event or mutex is empty, or was inherited by fork. Get "
      "one from its Make function, and pass it to children as an argument");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void SleepWhile(const std::atomic<uint32_t>& word, uint32_t seen,
                Deadline deadline) {
  const timespec left = absl::ToTimespec(std::max(
      absl::FromChrono(deadline - Clock::now()), absl::ZeroDuration()));
  syscall(SYS_futex, &word, FUTEX_WAIT, seen,
          deadline == kNever ? nullptr : &left, nullptr, 0);
}

void WakeAll(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

absl::Status TimeoutError(std::string_view what, absl::Duration timeout) {
  return FailureStatus(
      {.kind = Failure::Kind::kTimedOut},
      absl::StrCat(what, " after ", absl::FormatDuration(timeout)));
}

}  // namespace tine::internal
