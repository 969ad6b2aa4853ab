// The base class of all GPU storages, and the contents of the kCuda handle in
// which one crosses to another process.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/sharing/peer.h"
#include "tine/core/cuda/internal/sharing/region.h"
#include "tine/core/cuda/internal/sharing/sender_event.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// The metadata of a kCuda handle.
struct GpuHandleMetadata {
  GpuUuid gpu = {};
  // The loan's id in its lender, the process that allocated or wrapped the
  // memory. The sender is another process if it passes on what it borrowed.
  uint64_t loan = 0;
  uint64_t region_size = 0;
  // Where the storage lies in the region, in bytes.
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t writable = 0;
  CUipcMemHandle legacy_handle = {};
  SenderEvent sender_event = {};
};

// The positions of a kCuda handle's descriptors. kLender and kSender are Peer
// files. Under legacy IPC there is no kMemory.
struct GpuDescriptor {
  static constexpr size_t kLease = 0;
  static constexpr size_t kLender = 1;
  static constexpr size_t kSender = 2;
  static constexpr size_t kMemory = 3;
};

// A range of bytes in a Region.
class GpuStorage : public Storage {
 public:
  const RegionPtr& region() const { return region_; }
  size_t offset() const { return data() - region_->data(); }
  bool writable() const { return writable_; }

  Device device() const final { return Device::Cuda(region_->gpu().index); }
  bool shared() const final { return true; }
  absl::Status CheckWritable() const final;
  absl::Status CheckReadable() const override;

 protected:
  GpuStorage(RegionPtr region, size_t offset, size_t size, bool writable);

  // Makes a handle to this storage, whose receiver will wait for the work that
  // is on the current stream now.
  absl::StatusOr<Handle> MakeHandle(const Peer& lender, uint64_t loan,
                                    DescriptorPtr lease) const;

 private:
  RegionPtr region_;
  bool writable_;
};

// Registers `storage` for FindByAddress. So a tensor that was handed to another
// library and back gets its own storage again, without which tine's memory
// could not be sent. Thread-safe.
void RememberAddress(const std::shared_ptr<GpuStorage>& storage);
// A live, registered storage that holds all of [data, data + size), or null.
// Thread-safe.
StoragePtr FindByAddress(const std::byte* data, size_t size);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_
