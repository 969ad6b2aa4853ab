// What all GPU storages have in common, and the form in which they travel.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/sharing/peer.h"
#include "tine/core/cuda/internal/sharing/region.h"
#include "tine/core/cuda/internal/sharing/work_ticket.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// The metadata of a kCuda handle.
struct GpuTerms {
  GpuUuid gpu = {};
  // Among those of the lender: the process that allocated or wrapped it.
  uint64_t loan = 0;
  uint64_t region_size = 0;
  // The storage's place in the region.
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t writable = 0;
  CUipcMemHandle legacy_handle = {};
  WorkTicket ticket = {};
};

// The order of its descriptors. Legacy IPC lacks the last.
struct GpuDescriptor {
  static constexpr size_t kLease = 0;
  static constexpr size_t kLender = 1;
  static constexpr size_t kSender = 2;
  static constexpr size_t kMemory = 3;
};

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

  // A handle that arrives after the work on the current stream.
  absl::StatusOr<Handle> MakeHandle(const Peer& lender, uint64_t loan,
                                    DescriptorPtr lease) const;

 private:
  RegionPtr region_;
  bool writable_;
};

// Lets a tensor that went through another library come back as tine's own,
// whose memory only tine can export. Both are thread-safe.
void RememberAddress(const std::shared_ptr<GpuStorage>& storage);
// A live, remembered storage that holds all of [data, data + size), or null.
StoragePtr FindByAddress(const std::byte* data, size_t size);

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_GPU_STORAGE_H_
