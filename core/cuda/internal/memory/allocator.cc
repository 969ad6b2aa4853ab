#include "tine/core/cuda/internal/memory/allocator.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/sharing/borrowing.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/cuda/internal/sharing/sender_event.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// The alignment that cudaMalloc gives, and that kernels may count on.
constexpr size_t kBlockAlignment = 256;
constexpr size_t kSmallestSegment = 2 << 20;
constexpr size_t kLargestSharedSegment = size_t{1} << 30;

size_t SegmentUnit(const Gpu& gpu) {
  return gpu.granularity != 0 ? gpu.granularity : kSmallestSegment;
}

// A small tensor that lives long must not hold on to a huge segment.
size_t LargestSegmentFor(const Gpu& gpu, size_t size) {
  return RoundUp(64 * size, SegmentUnit(gpu));
}

class Segment {
 public:
  explicit Segment(const RegionPtr& region)
      : loan_(std::make_shared<Loan>(region, 0, region->size(), true)),
        gaps_{{0, region->size()}} {}

  const std::shared_ptr<Loan>& loan() const { return loan_; }
  const Gpu& gpu() const { return loan_->region()->gpu(); }
  size_t size() const { return loan_->size(); }
  bool idle() const { return taken_ == 0; }
  bool has_deferred() const { return !deferred_.empty(); }

  // Takes `size` bytes from the smallest gap that is large enough, and returns
  // their offset.
  std::optional<size_t> Take(size_t size) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= size &&
          (best == gaps_.end() || gap->second < best->second)) {
        best = gap;
      }
    }
    if (best == gaps_.end()) return std::nullopt;
    const auto [offset, length] = *best;
    gaps_.erase(best);
    if (length > size) gaps_[offset + size] = length - size;
    taken_ += size;
    return offset;
  }

  // Gives a block back. Freeing it is deferred until `last_use`, if any, has
  // fired, and, if the block was sent, until the segment's loan is no longer
  // out.
  void Return(size_t offset, size_t size, CUevent last_use, bool sent) {
    if (last_use == nullptr && !sent) return Free(offset, size);
    deferred_.push_back({offset, size, last_use, sent});
  }

  void FreeDeferred() {
    if (deferred_.empty()) return;
    const bool out = loan_->IsOut();
    const GpuScope scope(gpu());
    std::erase_if(deferred_, [&](const Deferred& block) {
      if (block.sent && out) return false;
      if (block.last_use != nullptr) {
        if (driver().EventQuery(block.last_use) == CUDA_ERROR_NOT_READY) {
          return false;
        }
        driver().EventDestroy(block.last_use);
      }
      Free(block.offset, block.size);
      return true;
    });
  }

 private:
  struct Deferred {
    size_t offset;
    size_t size;
    CUevent last_use;
    bool sent;
  };

  void Free(size_t offset, size_t size) {
    taken_ -= size;
    if (const auto next = gaps_.extract(offset + size)) size += next.mapped();
    const auto after = gaps_.lower_bound(offset);
    if (after != gaps_.begin()) {
      auto& [start, length] = *std::prev(after);
      if (start + length == offset) {
        length += size;
        return;
      }
    }
    gaps_[offset] = size;
  }

  std::shared_ptr<Loan> loan_;
  std::map<size_t, size_t> gaps_;  // Offset to size.
  std::vector<Deferred> deferred_;
  size_t taken_ = 0;
};

struct BlockLocation {
  Segment* segment;  // Lives while any of its blocks is in use.
  size_t offset;
};

class Allocator {
 public:
  std::optional<BlockLocation> Reuse(const Gpu& gpu, size_t size) {
    const std::lock_guard lock(mutex_);
    if (const std::optional<BlockLocation> location = Search(gpu, size)) {
      return location;
    }
    for (Segment& segment : segments_) segment.FreeDeferred();
    return Search(gpu, size);
  }

  // A new segment is an eighth of those before it, so that their number grows
  // with the logarithm of the memory in use.
  size_t NewSegmentSize(const Gpu& gpu, size_t size) {
    const std::lock_guard lock(mutex_);
    size_t total = 0;
    for (const Segment& segment : segments_) {
      if (&segment.gpu() == &gpu && !segment.idle()) total += segment.size();
    }
    const size_t wanted = std::min(
        {total / 8, kLargestSharedSegment, LargestSegmentFor(gpu, size)});
    return std::max(size, wanted / size * size);
  }

  absl::StatusOr<BlockLocation> Grow(const Gpu& gpu, size_t size,
                                     size_t capacity) {
    capacity = RoundUp(capacity, SegmentUnit(gpu));
    TINE_ASSIGN_OR_RETURN(const RegionPtr region,
                          gpu.granularity != 0
                              ? CreateVirtualRegion(gpu, capacity)
                              : CreateLegacyRegion(gpu, capacity));
    const std::lock_guard lock(mutex_);
    // Segments are kept smallest first, so that the first one that fits wastes
    // little.
    const auto larger = std::ranges::find_if(
        segments_, [&](const Segment& s) { return s.size() > capacity; });
    Segment& segment = *segments_.emplace(larger, region);
    return BlockLocation{&segment, segment.Take(size).value_or(0)};
  }

  void Return(BlockLocation location, size_t size, CUevent last_use,
              bool sent) {
    {
      const std::lock_guard lock(mutex_);
      location.segment->Return(location.offset, size, last_use, sent);
      if (!location.segment->idle() && !location.segment->has_deferred()) {
        return;
      }
    }
    KeepPolling([] { return PerProcess<Allocator>().Trim(/*keep=*/true); });
  }

  // Frees idle segments: with `keep`, those past the GPU's idle limit, and
  // otherwise all. Returns whether deferred blocks remain, so that more
  // segments may become idle.
  bool Trim(bool keep) {
    // Destroyed after the mutex is released, since freeing is slow.
    std::list<Segment> freed;
    const std::lock_guard lock(mutex_);
    std::map<const Gpu*, size_t> idle_bytes;
    bool deferred = false;
    for (auto next = segments_.begin(); next != segments_.end();) {
      const auto segment = next++;
      segment->FreeDeferred();
      deferred = deferred || segment->has_deferred();
      if (!segment->idle()) continue;
      const Gpu& gpu = segment->gpu();
      if (!keep || (idle_bytes[&gpu] += segment->size()) > gpu.idle_limit()) {
        freed.splice(freed.end(), segments_, segment);
      }
    }
    return deferred;
  }

  std::set<const Gpu*> GpusWithDeferredBlocks() {
    const std::lock_guard lock(mutex_);
    std::set<const Gpu*> gpus;
    for (const Segment& segment : segments_) {
      if (segment.has_deferred()) gpus.insert(&segment.gpu());
    }
    return gpus;
  }

 private:
  std::optional<BlockLocation> Search(const Gpu& gpu, size_t size) {
    for (Segment& segment : segments_) {
      if (segment.size() > LargestSegmentFor(gpu, size)) break;
      if (&segment.gpu() != &gpu) continue;
      if (const std::optional<size_t> offset = segment.Take(size)) {
        return BlockLocation{&segment, *offset};
      }
    }
    return std::nullopt;
  }

  std::mutex mutex_;
  std::list<Segment> segments_;
};

// Records an event after the work on the current stream. Returns null if no
// event is needed, since all later work is sure to run after that work.
CUevent RecordLastUse(const Gpu& gpu) {
  if (!gpu.has_streams) return nullptr;
  const GpuScope scope(gpu);
  CUevent event = nullptr;
  if (driver().EventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) {
    if (driver().EventRecord(event, gpu.stream()) == CUDA_SUCCESS) return event;
    driver().EventDestroy(event);
  }
  driver().CtxSynchronize();
  return nullptr;
}

class Block final : public GpuStorage {
 public:
  Block(BlockLocation location, size_t size)
      : GpuStorage(location.segment->loan()->region(), location.offset, size,
                   true),
        location_(location) {}

  ~Block() override {
    if (InBadFork()) return;
    PerProcess<Allocator>().Return(location_, size(),
                                   RecordLastUse(region()->gpu()), sent_);
  }

  StoragePtr LendWhole() const override {
    sent_ = true;
    return location_.segment->loan();
  }

 private:
  BlockLocation location_;
  mutable std::atomic<bool> sent_{false};
};

absl::StatusOr<BlockLocation> FindRoom(const Gpu& gpu, size_t size) {
  Allocator& allocator = PerProcess<Allocator>();
  if (const std::optional<BlockLocation> kept = allocator.Reuse(gpu, size)) {
    return *kept;
  }
  absl::StatusOr<BlockLocation> location =
      allocator.Grow(gpu, size, allocator.NewSegmentSize(gpu, size));
  if (!absl::IsResourceExhausted(location.status())) return location;
  ReleaseIdleGpuMemory();
  if (const std::optional<BlockLocation> kept = allocator.Reuse(gpu, size)) {
    return *kept;
  }
  location = allocator.Grow(gpu, size, size);
  if (!absl::IsResourceExhausted(location.status())) return location;
  const cuda::MemoryInfo memory =
      cuda::GetMemoryInfo(gpu.index).value_or(cuda::MemoryInfo());
  return absl::ResourceExhaustedError(absl::StrCat(
      location.status().message(), ". ", memory.free_bytes, " of its ",
      gpu.total_bytes,
      " bytes are free. Drop tensors, here and in the processes that they "
      "were sent to, or use fewer workers on this GPU"));
}

// compute-sanitizer knows only the driver's allocations, and cannot see a
// kernel run from one block into the next.
bool WantsExactAllocations() {
  static const bool wanted = [] {
    const char* value = std::getenv("TINE_CUDA_EXACT_ALLOCATIONS");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return wanted;
}

}  // namespace

absl::StatusOr<StoragePtr> AllocateOnGpu(int device, size_t size) {
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(device));
  size = std::max<size_t>(size, 1);
  if (WantsExactAllocations()) {
    TINE_ASSIGN_OR_RETURN(RegionPtr region, CreateLegacyRegion(*gpu, size));
    return std::make_shared<Loan>(std::move(region), 0, size, true);
  }
  size = RoundUp(size, kBlockAlignment);
  TINE_ASSIGN_OR_RETURN(const BlockLocation location, FindRoom(*gpu, size));
  const auto block = std::make_shared<Block>(location, size);
  RememberAddress(block);
  return block;
}

void ReleaseIdleGpuMemory() {
  CollectLoans();
  Allocator& allocator = PerProcess<Allocator>();
  for (const Gpu* gpu : allocator.GpusWithDeferredBlocks()) {
    SynchronizeGpu(*gpu).IgnoreError();
  }
  allocator.Trim(/*keep=*/false);
  // The table of loans may hold the last reference to a segment whose leases
  // have just ended.
  CollectLoans();
  ReleaseKeptImports();
}

}  // namespace tine::internal
