#include "tine/core/memory/internal/lease.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <string>
#include <utility>

#include "tine/core/memory/idle_memory.h"
#include "tine/core/memory/internal/allowance.h"

namespace tine::internal {
namespace {

constinit std::atomic<size_t> kept_bytes_limit{kDefaultIdleMemoryLimit};

}  // namespace

Handle LeaseHandle(const LeaseMetadata& metadata, DescriptorPtr lease) {
  return {.kind = HandleKind::kLeased,
          .metadata = std::string(reinterpret_cast<const char*>(&metadata),
                                  sizeof metadata),
          .descriptors = {std::move(lease)}};
}

void MakeCopyOnWrite(Handle& lease) {
  lease.metadata[offsetof(LeaseMetadata, copy_on_write)] = 1;
}

size_t KeptBytesLimit() { return kept_bytes_limit.load(); }
void SetKeptBytesLimit(size_t bytes) { kept_bytes_limit.store(bytes); }

size_t KeptBytesBudget() {
  if (KeptBytesLimit() != kDefaultIdleMemoryLimit) return KeptBytesLimit();
  return std::max(KeptBytesLimit(), Allowance::Total().bytes);
}

DescriptorBudgets CurrentDescriptorBudgets() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const size_t all = limit.rlim_cur;
  const size_t usual = std::clamp<size_t>(all / 8, 2, 128);
  const size_t allowed = std::min(Allowance::Total().buffers, all / 8 * 3);
  // Not all may wait, since a message that waited on the heap needs a buffer as
  // it is sent.
  return {.kept_buffers = std::max(usual, allowed),
          .waiting_buffers = std::max(usual / 2, allowed - allowed / 6),
          .usual_buffers = usual,
          .leases = all / 4,
          .received_buffers = std::min<size_t>(all / 8, 1024)};
}

bool FewDescriptorsAreLeft() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // A new descriptor gets the lowest number that is free.
  const auto open_one = [] {
    return Descriptor::Open(OnFork::kClose, "count descriptors",
                            [] { return open("/", O_PATH | O_CLOEXEC); });
  };
  const absl::StatusOr<DescriptorPtr> first = open_one();
  const absl::StatusOr<DescriptorPtr> second = open_one();
  return !first.ok() || !second.ok() ||
         std::cmp_greater_equal((*second)->get(), limit.rlim_cur / 8 * 7);
}

absl::StatusOr<DescriptorPtr> Reopen(int fd, OnFork on_fork) {
  return Descriptor::Reopen(on_fork, "lease a buffer", fd);
}

absl::Status LeasedStorage::CheckWritable() const {
  if (!inherited()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "The tensor was inherited by fork and sits in the parent's pages. Pass "
      "it as an argument, or Clone() it, to write");
}

}  // namespace tine::internal
