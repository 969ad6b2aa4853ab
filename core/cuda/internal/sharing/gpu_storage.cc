#include "tine/core/cuda/internal/sharing/gpu_storage.h"

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// The registered storages. An unsorted vector serves, since every allocation
// adds to it and only Tensor::Wrap searches it.
struct Addresses {
  struct Entry {
    CUdeviceptr begin;
    CUdeviceptr end;
    std::weak_ptr<GpuStorage> storage;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
  size_t prune_at = 0;
};

}  // namespace

GpuStorage::GpuStorage(RegionPtr region, size_t offset, size_t size,
                       bool writable)
    : Storage(region->data() + offset, size),
      region_(std::move(region)),
      writable_(writable) {}

absl::Status GpuStorage::CheckWritable() const {
  if (writable_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "The tensor wraps read-only memory. Clone() it to write");
}

absl::Status GpuStorage::CheckReadable() const {
  return InBadFork() ? BadForkError() : absl::OkStatus();
}

absl::StatusOr<Handle> GpuStorage::MakeHandle(const Peer& lender, uint64_t loan,
                                              DescriptorPtr lease) const {
  TINE_ASSIGN_OR_RETURN(RegionKey key, region_->Key());
  TINE_ASSIGN_OR_RETURN(const PeerPtr self, Peer::Self());
  GpuHandleMetadata metadata{.gpu = region_->gpu().uuid,
                             .loan = loan,
                             .region_size = region_->size(),
                             .offset = offset(),
                             .size = size(),
                             .writable = writable_,
                             .legacy_handle = key.handle};
  TINE_ASSIGN_OR_RETURN(metadata.sender_event,
                        RecordSenderEvent(region_->gpu(), self));
  Handle handle{.kind = HandleKind::kCuda,
                .metadata = std::string(
                    reinterpret_cast<const char*>(&metadata), sizeof metadata),
                .descriptors = {std::move(lease), lender.file(), self->file()}};
  if (key.file) handle.descriptors.push_back(std::move(key.file));
  return handle;
}

void RememberAddress(const std::shared_ptr<GpuStorage>& storage) {
  Addresses& addresses = PerProcess<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  if (addresses.entries.size() >= addresses.prune_at) {
    std::erase_if(addresses.entries,
                  [](const auto& entry) { return entry.storage.expired(); });
    addresses.prune_at = 2 * addresses.entries.size() + 64;
  }
  const CUdeviceptr begin = ToDevicePointer(storage->data());
  addresses.entries.push_back({begin, begin + storage->size(), storage});
}

StoragePtr FindByAddress(const std::byte* data, size_t size) {
  const CUdeviceptr begin = ToDevicePointer(data);
  Addresses& addresses = PerProcess<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  // Takes the smallest match. A segment that was sent back to its lender also
  // covers its blocks, but holding it would not keep them from being reused.
  const Addresses::Entry* best = nullptr;
  for (const Addresses::Entry& entry : addresses.entries) {
    if (begin >= entry.begin && begin + size <= entry.end &&
        !entry.storage.expired() &&
        (!best || entry.end - entry.begin < best->end - best->begin)) {
      best = &entry;
    }
  }
  return best ? best->storage.lock() : nullptr;
}

}  // namespace tine::internal
