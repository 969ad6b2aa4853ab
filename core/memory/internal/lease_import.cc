#include "tine/core/memory/internal/lease_import.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "tine/core/memory/internal/allowance.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

using SharedMapping = std::shared_ptr<const Mapping>;

// Keeps buffers mapped between messages, since mapping a buffer again for each
// message would double the cost of sending.
class MappingCache {
 public:
  SharedMapping Find(const FileInfo& file) {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->file != file) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return entry->mapping;
    }
    return nullptr;
  }

  void Add(const FileInfo& file, int64_t owner, SharedMapping mapping) {
    {
      const std::lock_guard lock(mutex_);
      entries_.push_front({file, owner, std::move(mapping)});
    }
    Trim(KeptBytesBudget());
  }

  void Forget(pid_t owner) {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([&](const Entry& e) { return e.owner == owner; });
  }

  void Trim(size_t limit) {
    const size_t most_entries =
        std::max<size_t>(256, Allowance::Total().buffers);
    const std::lock_guard lock(mutex_);
    size_t bytes = 0;
    size_t count = 0;
    entries_.remove_if([&](const Entry& entry) {
      return (bytes += entry.file.size) > limit || ++count > most_entries;
    });
  }

 private:
  struct Entry {
    FileInfo file;
    int64_t owner;
    SharedMapping mapping;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
};

// Counts the received buffers whose descriptor is kept open, so that they can
// be passed on. A buffer that arrives beyond their budget is copied if it is
// sent again.
struct KeptDescriptors {
  bool TryAdd() {
    if (++count <= CurrentDescriptorBudgets().received_buffers) return true;
    --count;
    return false;
  }

  std::atomic<size_t> count{0};
};

class IncomingStorage final : public LeasedStorage {
 public:
  IncomingStorage(SharedMapping contents, size_t size,
                  std::optional<Mapping> lease, DescriptorPtr descriptor)
      : LeasedStorage(contents->data(), size),
        contents_(std::move(contents)),
        lease_(std::move(lease)),
        descriptor_(PerProcess<KeptDescriptors>().TryAdd()
                        ? std::move(descriptor)
                        : nullptr) {}

  ~IncomingStorage() override {
    if (descriptor_ && !inherited()) --PerProcess<KeptDescriptors>().count;
  }

  const Mapping* pages() const override { return contents_.get(); }
  bool received() const override { return true; }
  bool can_hand_over() const override { return descriptor_ && !inherited(); }

  // The handle names no owner, so the next receiver does not cache its mapping.
  // It would not hear of the owner's death, and would keep the pages for good.
  absl::StatusOr<Handle> Export() const override {
    return LeaseHandle({.size = size()}, descriptor_);
  }

 private:
  SharedMapping contents_;
  // A one-page mapping of the lease's descriptor, which keeps the lease alive.
  // Empty if `contents_` maps that descriptor itself.
  std::optional<Mapping> lease_;
  DescriptorPtr descriptor_;
};

// A private mapping of the lease's descriptor, which keeps the lease alive.
class CopyOnWriteLease final : public LeasedStorage {
 public:
  CopyOnWriteLease(Mapping mapping, size_t size)
      : LeasedStorage(mapping.data(), size), mapping_(std::move(mapping)) {}

 private:
  Mapping mapping_;
};

absl::StatusOr<SharedMapping> MapContents(int fd, size_t size) {
  TINE_ASSIGN_OR_RETURN(
      Mapping mapping,
      Mapping::Create(fd, size, PROT_READ | PROT_WRITE, MAP_SHARED));
  return std::make_shared<const Mapping>(std::move(mapping));
}

// The buffer's cached mapping, made if need be; null if it cannot be cached. It
// maps a reopened file, since a mapping of `fd` would hold the lease for good.
SharedMapping LastingMapping(int fd, const FileInfo& file, int64_t owner) {
  MappingCache& cache = PerProcess<MappingCache>();
  if (owner == 0 || file.size > KeptBytesBudget()) return nullptr;
  if (SharedMapping known = cache.Find(file)) return known;
  const absl::StatusOr<DescriptorPtr> opening = Reopen(fd, OnFork::kClose);
  if (!opening.ok()) return nullptr;
  const absl::StatusOr<SharedMapping> mapping =
      MapContents((*opening)->get(), file.size);
  if (!mapping.ok()) return nullptr;
  cache.Add(file, owner, *mapping);
  return *mapping;
}

}  // namespace

absl::StatusOr<StoragePtr> ImportLease(const Handle& handle) {
  LeaseMetadata metadata;
  if (handle.metadata.size() != sizeof metadata) {
    return absl::DataLossError("A message holds a malformed lease");
  }
  std::memcpy(&metadata, handle.metadata.data(), sizeof metadata);
  const int fd = handle.descriptors[0]->get();
  TINE_ASSIGN_OR_RETURN(const FileInfo file, InspectFile(fd, F_SEAL_SHRINK));
  if (metadata.size > file.size) {
    return absl::DataLossError("A message claims more than its buffer holds");
  }
  if (metadata.copy_on_write != 0) {
    TINE_ASSIGN_OR_RETURN(
        Mapping mapping,
        Mapping::Create(fd, file.size, PROT_READ | PROT_WRITE, MAP_PRIVATE));
    return std::make_shared<CopyOnWriteLease>(std::move(mapping),
                                              metadata.size);
  }
  if (SharedMapping contents = LastingMapping(fd, file, metadata.owner)) {
    TINE_ASSIGN_OR_RETURN(Mapping lease,
                          Mapping::Create(fd, 1, PROT_NONE, MAP_SHARED));
    return std::make_shared<IncomingStorage>(std::move(contents), metadata.size,
                                             std::move(lease),
                                             handle.descriptors[0]);
  }
  TINE_ASSIGN_OR_RETURN(SharedMapping contents, MapContents(fd, file.size));
  return std::make_shared<IncomingStorage>(std::move(contents), metadata.size,
                                           std::nullopt, handle.descriptors[0]);
}

bool IsReceivedBuffer(const Storage& storage) {
  // Only a LeasedStorage can be handed over. A dynamic_cast would need RTTI.
  return storage.can_hand_over() &&
         static_cast<const LeasedStorage&>(storage).received();
}

// In this and TrimImports, only making the cache can fail, and then it is
// empty.
void ForgetBuffersOf(pid_t owner) {
  CatchOutOfMemory([&] {
    PerProcess<MappingCache>().Forget(owner);
  }).IgnoreError();
}

void TrimImports(size_t bytes) {
  CatchOutOfMemory([&] {
    PerProcess<MappingCache>().Trim(bytes);
  }).IgnoreError();
}

}  // namespace tine::internal
