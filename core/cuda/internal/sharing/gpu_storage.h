// The base class of all GPU storages, and the contents of the kCuda handle in
// which one crosses to another process.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/sharing/ledger.h"
#include "tine/core/cuda/internal/sharing/region.h"
#include "tine/core/cuda/internal/sharing/sender_event.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// The metadata of a kCuda handle, which stands for a whole region.
struct GpuHandleMetadata {
  // Which descriptors the handle has in a packet; see standing_leases.h.
  enum class Form : uint32_t {
    kFull,
    // It ends with one more, for `standing`.
    kOffer,
    // The same, from the process that made the channel.
    kOfferByMaker,
    // It has none. They are those that came with `standing`.
    kReference,
  };

  static absl::StatusOr<GpuHandleMetadata> Of(const Handle& handle);
  std::string ToBytes() const;

  GpuUuid gpu = {};
  // The id of the loan's Ledger.
  uint64_t loan = 0;
  // The id of the sender's Peer. The sender is not the lender if it passes on
  // what it borrowed.
  uint64_t sender = 0;
  uint64_t size = 0;
  uint32_t writable = 0;
  Form form = Form::kFull;
  StandingId standing = {};
  SenderEvent sender_event = {};
  CUipcMemHandle legacy_handle = {};
};

// The positions of a kCuda handle's descriptors. Under legacy IPC there is no
// kMemory.
struct GpuDescriptor {
  // An opening of the ledger. In a packet it is a lease. Until then it is not,
  // and the storage that was exported keeps the memory in use.
  static constexpr size_t kLedger = 0;
  static constexpr size_t kSender = 1;
  static constexpr size_t kMemory = 2;

  // Whether a handle of kFull form may have that many.
  static bool AreAll(size_t count) {
    return count == kMemory || count == kMemory + 1;
  }
};

// A range of bytes in a Region.
class GpuStorage : public Storage {
 public:
  const RegionPtr& region() const { return region_; }
  bool writable() const { return writable_; }

  Device device() const final { return Device::Cuda(region_->gpu().index); }
  bool shared() const final { return true; }
  absl::Status CheckWritable() const final;
  absl::Status CheckReadable() const override;

  // Whether another library may have work on it, on streams unknown to tine.
  bool has_foreign_use() const { return has_foreign_use_; }
  void NoteForeignUse() { has_foreign_use_ = true; }

 protected:
  GpuStorage(RegionPtr region, size_t offset, size_t size, bool writable);

  // Makes a handle to the whole region, whose receiver will wait for the work
  // that is on the current stream now.
  absl::StatusOr<Handle> MakeHandle(const Ledger& ledger,
                                    DescriptorPtr opening) const;

 private:
  RegionPtr region_;
  bool writable_;
  std::atomic<bool> has_foreign_use_{false};
};

// Registers `storage` for FindByAddress. So a tensor that was handed to another
// library and back gets its own storage again. Registered storages that are
// both writable, or both not, must be apart or the same range. Thread-safe.
void RememberAddress(const std::shared_ptr<GpuStorage>& storage);
// A live, registered storage that holds all of [data, data + size), or null.
// Prefers one that is as `writable` says. Thread-safe.
std::shared_ptr<GpuStorage> FindByAddress(const std::byte* data, size_t size,
                                          bool writable);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_
