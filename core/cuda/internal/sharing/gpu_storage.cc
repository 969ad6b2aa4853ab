#include "tine/core/cuda/internal/sharing/gpu_storage.h"

#include <array>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/sharing/peer.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// The registered storages that are writable, or those that are not.
class AddressMap {
 public:
  void Add(const std::shared_ptr<GpuStorage>& storage) {
    const std::lock_guard lock(mutex_);
    if (by_start_.size() >= prune_at_) {
      std::erase_if(by_start_,
                    [](const auto& entry) { return entry.second.expired(); });
      prune_at_ = 2 * by_start_.size() + 64;
    }
    by_start_[storage->data()] = storage;
  }

  // The last live storage that starts at or before `data`, or null.
  std::shared_ptr<GpuStorage> Before(const std::byte* data) {
    const std::lock_guard lock(mutex_);
    const auto after = by_start_.upper_bound(data);
    while (after != by_start_.begin()) {
      if (auto storage = std::prev(after)->second.lock()) return storage;
      by_start_.erase(std::prev(after));
    }
    return nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::weak_ptr<GpuStorage>> by_start_;
  size_t prune_at_ = 0;
};

AddressMap& AddressesOf(bool writable) {
  return PerProcess<std::array<AddressMap, 2>>()[writable ? 1 : 0];
}

}  // namespace

absl::StatusOr<GpuHandleMetadata> GpuHandleMetadata::Of(const Handle& handle) {
  GpuHandleMetadata metadata;
  if (handle.metadata.size() != sizeof metadata) return MalformedGpuHandle();
  std::memcpy(&metadata, handle.metadata.data(), sizeof metadata);
  return metadata;
}

std::string GpuHandleMetadata::ToBytes() const {
  return {reinterpret_cast<const char*>(this), sizeof *this};
}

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

absl::StatusOr<Handle> GpuStorage::MakeHandle(const Ledger& ledger,
                                              DescriptorPtr opening) const {
  TINE_ASSIGN_OR_RETURN(RegionKey key, region_->Key());
  TINE_ASSIGN_OR_RETURN(const PeerPtr self, Peer::Self());
  GpuHandleMetadata metadata{.gpu = region_->gpu().uuid,
                             .loan = ledger.id(),
                             .sender = self->id(),
                             .size = region_->size(),
                             .writable = writable_ ? 1U : 0U,
                             .legacy_handle = key.handle};
  TINE_ASSIGN_OR_RETURN(metadata.sender_event,
                        RecordSenderEvent(region_->gpu(), self));
  Handle handle{.kind = HandleKind::kCuda,
                .metadata = metadata.ToBytes(),
                .descriptors = {std::move(opening), self->file()}};
  if (key.file) handle.descriptors.push_back(std::move(key.file));
  return handle;
}

void RememberAddress(const std::shared_ptr<GpuStorage>& storage) {
  AddressesOf(storage->writable()).Add(storage);
}

std::shared_ptr<GpuStorage> FindByAddress(const std::byte* data, size_t size,
                                          bool writable) {
  for (const bool kind : {writable, !writable}) {
    std::shared_ptr<GpuStorage> storage = AddressesOf(kind).Before(data);
    if (storage && data + size <= storage->data() + storage->size()) {
      return storage;
    }
  }
  return nullptr;
}

}  // namespace tine::internal
