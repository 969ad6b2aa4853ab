// The devices, streams and allocator: what libc10_cuda.so is to the real one.

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "c10/core/AllocatorConfig.h"
#include "c10/core/CachingDeviceAllocator.h"
#include "c10/core/impl/DeviceGuardImplInterface.h"
#include "tests/torch/fake_cuda/backend.h"

namespace tine::fake_torch {
namespace {

thread_local c10::DeviceIndex current_gpu = 0;
// A stream's id is its CUstream, so the default stream's is 0.
thread_local std::map<c10::DeviceIndex, c10::StreamId> current_streams;

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {c10::kCUDA, std::exchange(current_gpu, device.index())};
  }
  c10::Device getDevice() const override { return {c10::kCUDA, current_gpu}; }
  void setDevice(c10::Device device) const override {
    current_gpu = device.index();
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_gpu = device.index();
  }
  c10::DeviceIndex deviceCount() const noexcept override {
    int count = 0;
    if (cuInit(0) == CUDA_SUCCESS) cuDeviceGetCount(&count);
    return static_cast<c10::DeviceIndex>(count);
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device,
                       current_streams[device.index()]);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return before;
  }
  c10::Stream getNewStream(c10::Device device, int) const override {
    const ContextScope scope(device.index());
    CUstream stream = nullptr;
    Check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return c10::Stream(c10::Stream::UNSAFE, device,
                       std::bit_cast<c10::StreamId>(stream));
  }
  void* getStreamNativeHandle(c10::Stream stream) const override {
    return std::bit_cast<void*>(stream.id());
  }
};

constexpr size_t kMiB = 1 << 20;

size_t RoundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

struct Segment {
  // The size of each of an expandable segment's mappings.
  size_t page() const { return std::min(size, 20 * kMiB); }

  c10::DeviceIndex gpu;
  size_t size;
  bool expandable;
  CUdeviceptr base = 0;
  size_t cut = 0;  // The bytes that have been made into blocks.
  int blocks_in_use = 0;
  std::multimap<size_t, CUdeviceptr> free_blocks = {};
};

void MapSegment(Segment& segment) {
  const ContextScope scope(segment.gpu);
  if (!segment.expandable) {
    return Check(cuMemAlloc(&segment.base, segment.size));
  }
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, segment.gpu};
  const CUmemAccessDesc access{properties.location,
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  Check(cuMemAddressReserve(&segment.base, segment.size, 0, 0, 0));
  for (size_t at = 0; at < segment.size; at += segment.page()) {
    CUmemGenericAllocationHandle memory = 0;
    Check(cuMemCreate(&memory, segment.page(), &properties, 0));
    Check(cuMemMap(segment.base + at, segment.page(), 0, memory, 0));
    Check(cuMemSetAccess(segment.base + at, segment.page(), &access, 1));
    Check(cuMemRelease(memory));
  }
}

void FreeSegment(const Segment& segment) {
  const ContextScope scope(segment.gpu);
  if (!segment.expandable) return Check(cuMemFree(segment.base));
  Check(cuCtxSynchronize());
  for (size_t at = 0; at < segment.size; at += segment.page()) {
    Check(cuMemUnmap(segment.base + at, segment.page()));
  }
  Check(cuMemAddressFree(segment.base, segment.size));
}

class Allocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const c10::Device device(c10::kCUDA, current_gpu);
    if (size == 0) return {nullptr, device};
    const std::lock_guard lock(mutex_);
    auto* block = new Block(Take(RoundUp(size, 512)));
    ++block->segment->blocks_in_use;
    return {std::bit_cast<void*>(block->address), block, &Free, device};
  }

  void emptyCache(c10::MempoolId_t) override {
    const std::lock_guard lock(mutex_);
    segments_.remove_if([](const Segment& segment) {
      if (segment.blocks_in_use == 0) FreeSegment(segment);
      return segment.blocks_in_use == 0;
    });
  }

  bool initialized() override { return true; }
  void copy_data(void*, const void*, size_t) const override { Unsupported(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {
    Unsupported();
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(
      c10::DeviceIndex) override {
    Unsupported();
  }
  void resetAccumulatedStats(c10::DeviceIndex) override { Unsupported(); }
  void resetPeakStats(c10::DeviceIndex) override { Unsupported(); }

 private:
  struct Block {
    Allocator* allocator;
    Segment* segment;
    CUdeviceptr address;
    size_t size;
  };

  [[noreturn]] static void Unsupported() {
    TORCH_CHECK(false, "The fake CUDA allocator lacks this call");
  }

  static void Free(void* context) {
    const auto* block = static_cast<Block*>(context);
    const std::lock_guard lock(block->allocator->mutex_);
    block->segment->free_blocks.emplace(block->size, block->address);
    --block->segment->blocks_in_use;
    delete block;
  }

  Block Take(size_t size) {
    const bool expandable = c10::CachingAllocator::AcceleratorAllocatorConfig::
        use_expandable_segments();
    const size_t capacity = size <= kMiB ? 2 * kMiB
                            : size < 10 * kMiB
                                ? 20 * kMiB
                                : RoundUp(size, (expandable ? 20 : 2) * kMiB);
    Segment* roomy = nullptr;
    for (Segment& segment : segments_) {
      if (segment.gpu != current_gpu || segment.size != capacity ||
          segment.expandable != expandable) {
        continue;
      }
      if (const auto freed = segment.free_blocks.extract(size)) {
        return {this, &segment, freed.mapped(), size};
      }
      if (segment.cut + size <= segment.size) roomy = &segment;
    }
    if (roomy == nullptr) {
      Segment segment{current_gpu, capacity, expandable};
      MapSegment(segment);
      roomy = &segments_.emplace_back(segment);
    }
    roomy->cut += size;
    return {this, roomy, roomy->base + roomy->cut - size, size};
  }

  std::mutex mutex_;
  std::list<Segment> segments_;
};

[[maybe_unused]] const bool kRegistered = [] {
  c10::impl::registerDeviceGuard(c10::kCUDA, new Guard());
  c10::SetAllocator(c10::kCUDA, new Allocator());
  return true;
}();

}  // namespace

void Check(CUresult result) {
  TORCH_CHECK(result == CUDA_SUCCESS, "CUDA error ", static_cast<int>(result));
}

ContextScope::ContextScope(c10::DeviceIndex gpu) {
  CUcontext context = nullptr;
  Check(cuInit(0));
  Check(cuDevicePrimaryCtxRetain(&context, gpu));
  Check(cuCtxPushCurrent(context));
}

ContextScope::~ContextScope() {
  CUcontext context = nullptr;
  cuCtxPopCurrent(&context);
}

CUstream CurrentStream(c10::DeviceIndex gpu) {
  return std::bit_cast<CUstream>(current_streams[gpu]);
}

}  // namespace tine::fake_torch
