// The shared memory behind a barrier, an event, a mutex or a semaphore.
// It is not a tensor, so that Share and Freeze cannot copy it.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_SHARED_BLOCK_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_SHARED_BLOCK_H_

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

struct SharedBlock {
  // Makes a block of `size` bytes of zeros. The last `unreserved` of them get
  // no pages yet; call ReservePages before using those.
  static absl::StatusOr<std::shared_ptr<SharedBlock>> Create(
      size_t size, size_t unreserved = 0);
  static absl::StatusOr<std::shared_ptr<SharedBlock>> Open(DescriptorPtr file,
                                                           size_t size);

  template <typename T>
  T& as() const {
    return *reinterpret_cast<T*>(mapping.data());
  }

  DescriptorPtr file;
  Mapping mapping;
};

// An error if `block` is null, or was inherited by fork.
absl::Status CheckUsable(const SharedBlock* block);

// kDeadlineExceeded: "<what> after <timeout>".
absl::Status TimeoutError(std::string_view what, absl::Duration timeout);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_SHARED_BLOCK_H_
