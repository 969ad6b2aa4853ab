#include "tine/core/cuda/internal/memory/allocator.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/sharing/borrowing.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"
#include "tine/core/cuda/internal/sharing/loan.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/cuda/internal/standing_leases.h"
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

struct DestroyEvent {
  void operator()(CUevent event) const { driver().EventDestroy(event); }
};
using Event = std::unique_ptr<CUevent_st, DestroyEvent>;

// Null if that fails. Needs the stream's context.
Event RecordEvent(CUstream stream) {
  CUevent made = nullptr;
  if (driver().EventCreate(&made, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) {
    return nullptr;
  }
  Event event(made);
  if (driver().EventRecord(made, stream) != CUDA_SUCCESS) return nullptr;
  return event;
}

// Whether `stream` is being captured, or takes turns with one that is. Needs
// its context.
bool IsCapturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().StreamIsCapturing(stream, &status) ==
             CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// What must be over before a dropped block is reused.
struct LastUse {
  // An event behind the work on the block.
  Event event = nullptr;
  // If no event could be had, the GPU's moment when the block was dropped.
  std::optional<uint64_t> moment = std::nullopt;
  // Whether it was sent, and so is in use while its segment's loan is out.
  bool sent = false;
};

class Segment {
 private:
  using Gaps = std::map<size_t, size_t>;  // Offset to size.

 public:
  // A block's place. It holds all that giving the block back needs, since a
  // destructor does that and so cannot allocate.
  struct Claim {
    size_t offset;
    size_t size;
    Gaps::node_type gap;
    LastUse last_use = {};
  };
  using Claims = std::list<Claim>;

  explicit Segment(const RegionPtr& region)
      : loan_(std::make_shared<Loan>(region)), gaps_{{0, region->size()}} {}

  const std::shared_ptr<Loan>& loan() const { return loan_; }
  const Gpu& gpu() const { return loan_->region()->gpu(); }
  size_t size() const { return loan_->region()->size(); }
  bool idle() const { return in_use_.empty() && deferred_.empty(); }
  bool has_deferred() const { return !deferred_.empty(); }

  // Takes `size` bytes from the smallest gap that is large enough.
  std::optional<Claims::iterator> Take(size_t size) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= size &&
          (best == gaps_.end() || gap->second < best->second)) {
        best = gap;
      }
    }
    if (best == gaps_.end()) return std::nullopt;
    const auto [offset, length] = *best;
    Gaps spare = {{offset, size}};
    in_use_.push_front({offset, size, spare.extract(offset)});
    Gaps::node_type rest = gaps_.extract(best);
    if (length > size) {
      rest.key() += size;
      rest.mapped() -= size;
      gaps_.insert(std::move(rest));
    }
    idle_since_ = nullptr;
    return in_use_.begin();
  }

  // Gives a block back, to be reused once `last_use` is over.
  void Return(Claims::iterator claim, LastUse last_use) {
    if (last_use.event || last_use.moment || last_use.sent) {
      claim->last_use = std::move(last_use);
      deferred_.splice(deferred_.end(), in_use_, claim);
    } else {
      Free(*claim);
      in_use_.erase(claim);
    }
  }

  void FreeDeferred() {
    if (deferred_.empty()) return;
    const bool out = loan_->IsOut();
    const GpuScope scope(gpu());
    for (auto next = deferred_.begin(); next != deferred_.end();) {
      const auto claim = next++;
      const auto& [event, moment, sent] = claim->last_use;
      if ((sent && out) || (moment && !gpu().HasFinishedSince(*moment)) ||
          (event && !MeansDone(driver().EventQuery(event.get())))) {
        continue;
      }
      Free(*claim);
      deferred_.erase(claim);
    }
  }

  // Whether the work on an idle segment is done, so that it can be unmapped.
  // Does not wait, and so does not break a graph capture.
  bool IsFinished() {
    // Each block has waited for its own last use, then.
    if (gpu().has_streams && idle_since_ == nullptr) return true;
    const GpuScope scope(gpu());
    if (idle_since_ == nullptr) {
      if (IsCapturing(nullptr)) return false;
      if (MeansDone(driver().StreamQuery(nullptr))) return true;
      idle_since_ = RecordEvent(nullptr);
    }
    return idle_since_ && MeansDone(driver().EventQuery(idle_since_.get()));
  }

 private:
  void Free(Claim& claim) {
    size_t& size = claim.gap.mapped();
    if (const auto next = gaps_.extract(claim.offset + size)) {
      size += next.mapped();
    }
    const auto after = gaps_.lower_bound(claim.offset);
    if (after != gaps_.begin()) {
      auto& [start, length] = *std::prev(after);
      if (start + length == claim.offset) {
        length += size;
        return;
      }
    }
    gaps_.insert(std::move(claim.gap));
  }

  std::shared_ptr<Loan> loan_;
  Gaps gaps_;
  Claims in_use_;
  Claims deferred_;
  // Behind the default stream's work at some time since the segment became
  // idle.
  Event idle_since_;
};

struct BlockLocation {
  Segment* segment;  // Lives while any of its blocks is in use.
  Segment::Claims::iterator claim;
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
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is all one gap.
    return BlockLocation{&segment, *segment.Take(size)};
  }

  void Return(BlockLocation location, LastUse last_use) {
    {
      const std::lock_guard lock(mutex_);
      location.segment->Return(location.claim, std::move(last_use));
      if (!location.segment->idle() && !location.segment->has_deferred()) {
        return;
      }
    }
    KeepPolling([] { return PerProcess<Allocator>().Trim(); });
  }

  // Frees the idle segments past the GPU's idle limit, and those that cannot be
  // reused. Returns whether there may be more to free later.
  bool Trim() {
    std::map<const Gpu*, size_t> idle_bytes;
    bool more = false;
    TakeIdle([&](Segment& segment) {
      const Gpu& gpu = segment.gpu();
      if (!segment.loan()->was_abandoned() &&
          (idle_bytes[&gpu] += segment.size()) <= gpu.idle_limit()) {
        return false;
      }
      const bool finished = segment.IsFinished();
      more = more || !finished;
      return finished;
    });
    return more || !GpusWithDeferredBlocks().empty();
  }

  // Removes the idle segments that `wanted` picks. They are freed by the
  // caller, outside the mutex, since that is slow.
  template <typename Predicate>
  std::list<Segment> TakeIdle(Predicate wanted) {
    std::list<Segment> taken;
    const std::lock_guard lock(mutex_);
    for (auto next = segments_.begin(); next != segments_.end();) {
      const auto segment = next++;
      segment->FreeDeferred();
      if (segment->idle() && wanted(*segment)) {
        taken.splice(taken.end(), segments_, segment);
      }
    }
    return taken;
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
      if (&segment.gpu() != &gpu || segment.loan()->was_abandoned()) continue;
      if (const auto claim = segment.Take(size)) {
        return BlockLocation{&segment, *claim};
      }
    }
    return std::nullopt;
  }

  std::mutex mutex_;
  std::list<Segment> segments_;
};

// Marks the end of the work on a block that is being dropped.
LastUse RecordLastUse(const GpuStorage& block) {
  const Gpu& gpu = block.region()->gpu();
  // All later work is sure to run after that work.
  if (!gpu.has_streams && !block.has_foreign_use()) return {};
  const GpuScope scope(gpu);
  // An event in a graph never fires, and a wait would break the capture.
  if (IsCapturing(gpu.stream())) return {.moment = gpu.Now()};
  // No event can stand behind the streams of another library.
  Event event = block.has_foreign_use() ? nullptr : RecordEvent(gpu.stream());
  if (event || TryToFinish(gpu)) return {.event = std::move(event)};
  return {.moment = gpu.Now()};
}

class Block final : public GpuStorage {
 public:
  explicit Block(BlockLocation location)
      : GpuStorage(location.segment->loan()->region(), location.claim->offset,
                   location.claim->size, true),
        location_(location) {}

  ~Block() override {
    if (InBadFork()) return;
    LastUse last_use = RecordLastUse(*this);
    last_use.sent = sent_;
    PerProcess<Allocator>().Return(location_, std::move(last_use));
  }

  StoragePtr LendWhole() const override {
    sent_ = true;
    return location_.segment->loan()->Lend(/*writable=*/true);
  }

 private:
  BlockLocation location_;
  mutable std::atomic<bool> sent_{false};
};

absl::Status NoRoom(const Gpu& gpu, std::string_view cause,
                    std::string_view remedy) {
  const cuda::MemoryInfo memory =
      cuda::GetMemoryInfo(gpu.index).value_or(cuda::MemoryInfo());
  return absl::ResourceExhaustedError(
      absl::StrCat(cause, ". ", memory.free_bytes, " of its ", gpu.total_bytes,
                   " bytes are free. ", remedy));
}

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
  return NoRoom(gpu, location.status().message(),
                "Drop tensors, here and in the processes that they were sent "
                "to, or use fewer workers on this GPU");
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
  if (size > gpu->total_bytes) {
    return NoRoom(
        *gpu,
        absl::StrCat("Cannot allocate ", size, " bytes on cuda:", gpu->index),
        "Split the tensor, or use a larger GPU");
  }
  if (WantsExactAllocations()) return AllocateExactly(*gpu, size);
  size = RoundUp(size, kBlockAlignment);
  TINE_ASSIGN_OR_RETURN(const BlockLocation location, FindRoom(*gpu, size));
  absl::Cleanup give_back = [&] {
    PerProcess<Allocator>().Return(location, {});
  };
  const auto block = std::make_shared<Block>(location);
  std::move(give_back).Cancel();
  RememberAddress(block);
  return block;
}

void ReleaseIdleGpuMemory() {
  ReleaseStandingLeases();
  ReleaseKeptImports();
  // A wrapped tensor that has come back may hold the last reference to a block.
  CollectLoans(Recall::kUnused);
  Allocator& allocator = PerProcess<Allocator>();
  for (const Gpu* gpu : allocator.GpusWithDeferredBlocks()) {
    SynchronizeGpu(*gpu).IgnoreError();
  }
  for (const Segment& segment :
       allocator.TakeIdle([](const Segment&) { return true; })) {
    SynchronizeGpu(segment.gpu()).IgnoreError();
  }
  // A loan that another thread recalls meanwhile must not prolong the wait.
  const auto give_up =
      std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (CollectLoans(Recall::kUnused).returning &&
         std::chrono::steady_clock::now() < give_up) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace tine::internal
