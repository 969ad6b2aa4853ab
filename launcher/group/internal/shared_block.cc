#include "tine/launcher/group/internal/shared_block.h"

#include <new>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"

namespace tine::internal {

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Create(
    size_t size, size_t unreserved) try {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateMemoryFile("tine-sync", size, OnFork::kClose));
  TINE_RETURN_IF_ERROR(ReservePages(file->get(), 0, size - unreserved));
  return Open(std::move(file), size);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<std::shared_ptr<SharedBlock>> SharedBlock::Open(
    DescriptorPtr file, size_t size) {
  TINE_ASSIGN_OR_RETURN(Mapping mapping, MapSentBlock(file, size));
  return std::make_shared<SharedBlock>(
      SharedBlock{std::move(file), std::move(mapping)});
}

absl::Status CheckUsable(const SharedBlock* block) try {
  if (block != nullptr && block->file->get() >= 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "This barrier, event, mutex or semaphore is empty, or was inherited by "
      "fork. Get one from its Make function, and pass it to children as an "
      "argument");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status TimeoutError(std::string_view what, absl::Duration timeout) {
  return FailureStatus(
      {.kind = Failure::Kind::kTimedOut},
      absl::StrCat(what, " after ", absl::FormatDuration(timeout)));
}

}  // namespace tine::internal
