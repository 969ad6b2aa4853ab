// GPU tensors, streams and pinned memory within one process.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "tine/launcher/channel/channel.h"
#include "tine/serialization/adapters/dlpack.h"
#include "tine/tests/core/cuda/gpu_support.h"
#include "tine/tine.h"

namespace tine::test {
namespace {

using absl::StatusCode;

class GpuTensorTest : public testing::Test {};

Tensor Counting(Dims shape) {
  Tensor tensor = Must(Tensor::Empty(shape, {.dtype = DType::kInt32}));
  const absl::Span<int32_t> values = Must(tensor.values<int32_t>());
  std::iota(values.begin(), values.end(), 0);
  return tensor;
}

std::vector<int32_t> Read(const Tensor& tensor) {
  return Must(tensor.ToVector<int32_t>());
}

GPU_TEST(GpuTensorTest, GoesToEveryGpuAndBack) {
  const Tensor host = Counting({3, 5});
  Tensor tensor = host;
  for (int index = 0; index < Must(cuda::DeviceCount()); ++index) {
    tensor = Must(tensor.To(Device::Cuda(index)));
    EXPECT_EQ(tensor.device(), Device::Cuda(index));
    EXPECT_EQ(Must(tensor.To(tensor.device())).raw_data(), tensor.raw_data());
    EXPECT_EQ(Must(tensor.Clone()).device(), tensor.device());
    EXPECT_EQ(Read(tensor), Read(host));
  }
  CUcontext current = nullptr;
  ASSERT_EQ(DRIVER(cuCtxGetCurrent)(&current), CUDA_SUCCESS);
  EXPECT_EQ(current, nullptr) << "tine must put the thread's context back";
}

GPU_TEST(GpuTensorTest, ZerosClearsReusedMemory) {
  const void* address = Filled(100, 7).raw_data();
  const Tensor zeros =
      Must(Tensor::Zeros({100}, {.dtype = DType::kInt32, .device = kGpu}));
  EXPECT_EQ(zeros.raw_data(), address);
  EXPECT_EQ(Must(ValueOf(zeros)), 0);
}

GPU_TEST(GpuTensorTest, CastsStoresAndStaysPutUnderFreeze) {
  const Tensor tensor = Must(Counting({3}).To(kGpu));
  const Tensor floats = Must(tensor.Cast(DType::kFloat32));
  EXPECT_EQ(floats.device(), kGpu);
  EXPECT_EQ(Must(floats.ToVector<float>()), std::vector<float>({0, 1, 2}));
  const Tensor stored = Must(Deserialize<Tensor>(Must(Serialize(tensor))));
  EXPECT_EQ(stored.device(), Device::Cpu());
  EXPECT_EQ(Read(stored), Read(tensor));
  EXPECT_EQ(Must(Freeze(tensor)).raw_data(), tensor.raw_data());
}

GPU_TEST(GpuTensorTest, AnEmptyTensorKeepsItsDevice) {
  auto channel = Must(MakeChannel<Tensor>());
  Must(channel.sender.Send(Must(Tensor::Zeros({0, 3}, {.device = kGpu}))));
  const Tensor empty = Must(channel.receiver.Receive(kPatience));
  EXPECT_EQ(empty.device(), kGpu);
  EXPECT_EQ(Must(empty.To(Device::Cpu())).ToString(), "float32[0, 3]");
}

// The same random view of both.
void Narrow(std::mt19937& random, Tensor& a, Tensor& b) {
  for (int step = 0; step < 3; ++step) {
    const int dim = static_cast<int>(random() % 3);
    const int other = static_cast<int>(random() % 3);
    const auto start = static_cast<int64_t>(random() % a.shape()[dim]);
    const auto stride = static_cast<int64_t>(1 + random() % 2);
    for (Tensor* tensor : {&a, &b}) {
      *tensor =
          Must(Must(tensor->Slice(dim, start, tensor->shape()[dim], stride))
                   .Transpose(dim, other));
    }
  }
}

GPU_TEST(GpuTensorTest, StridedCopiesMatchTheCpus) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const Tensor host = Counting({5, 6, 7});
    const Tensor gpu = Must(host.To(kGpu));
    Tensor host_view = host;
    Tensor gpu_view = gpu;
    Narrow(random, host_view, gpu_view);
    ASSERT_EQ(Read(gpu_view), Read(host_view));
    ASSERT_EQ(Read(Must(host_view.To(kGpu))), Read(host_view));

    const Tensor row = Counting({host_view.shape()[2]});
    const Tensor source = round % 2 == 0 ? row : Must(row.To(kGpu));
    Must(host_view.CopyFrom(Must(row.BroadcastTo(host_view.shape()))));
    Must(gpu_view.CopyFrom(Must(source.BroadcastTo(gpu_view.shape()))));
    ASSERT_EQ(Read(gpu), Read(host));
    Must(host_view.CopyFrom(gpu_view));
    ASSERT_EQ(Read(gpu), Read(host));
  }
}

GPU_TEST(GpuTensorTest, BlocksNeverOverlapAndAllComeBack) {
  Filled(1, 0);
  cuda::ReleaseIdleMemory();
  const int64_t before = FreeBytes();
  std::mt19937 random(2);
  std::vector<std::pair<Tensor, int32_t>> live(20);
  for (int32_t value = 0; value < 300; ++value) {
    auto& [tensor, expected] = live[random() % live.size()];
    if (tensor.size() > 0) {
      ASSERT_EQ(Must(ValueOf(tensor)), expected);
    }
    tensor = Filled(1 + static_cast<int64_t>(random() % (2 << random() % 19)),
                    value);
    expected = value;
  }
  live.clear();
  cuda::ReleaseIdleMemory();
  EXPECT_GE(FreeBytes(), before - FreeBytesSlack());
}

GPU_TEST(GpuTensorTest, OnRequestEachTensorIsAnAllocationOfItsOwn) {
  setenv("TINE_CUDA_EXACT_ALLOCATIONS", "1", 1);
  const Tensor tensor = Filled(5, 3);
  size_t size = 0;
  ASSERT_EQ(DRIVER(cuPointerGetAttribute)(
                &size, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                reinterpret_cast<CUdeviceptr>(tensor.raw_data())),
            CUDA_SUCCESS);
  EXPECT_EQ(size, tensor.nbytes());
  auto child = Launch({.start_method = StartMethod::kSpawn}, &ValueOf, tensor);
  EXPECT_EQ(Must(Must(std::move(child)).Join()), 3);
}

GPU_TEST(GpuTensorTest, BadInputGetsAnErrorThatNamesTheCause) {
  const Tensor tensor = FilledForeign(kMiB, 1);
  int host = 0;
  EXPECT_TRUE(Fails(tensor.values<int32_t>(), StatusCode::kFailedPrecondition,
                    "To(Device::Cpu())"));
  EXPECT_TRUE(Fails(tensor.To(Device::Cuda(99)), StatusCode::kUnavailable,
                    "There is no cuda:99"));
  EXPECT_TRUE(Fails(Tensor::Empty({int64_t{1} << 40}, {.device = kGpu}),
                    StatusCode::kResourceExhausted, "bytes are free"));
  if (IsFake()) {
    EXPECT_EQ(CallsTo("cuMemCreate"), 0);
  }
  const auto total = Must(cuda::GetMemoryInfo(0)).total_bytes;
  EXPECT_TRUE(Fails(Tensor::Empty({static_cast<int64_t>(total) - 2 * kMiB},
                                  {.dtype = DType::kUInt8, .device = kGpu}),
                    StatusCode::kResourceExhausted, "Drop tensors"));
  EXPECT_TRUE(Fails(Tensor::Empty({1}, {.device = kGpu, .pinned = true}),
                    StatusCode::kInvalidArgument, "only one"));
  EXPECT_TRUE(Fails(Tensor::Wrap(&host, {1}, {.device = kGpu}),
                    StatusCode::kInvalidArgument, "not to GPU memory"));
  EXPECT_TRUE(
      Fails(Tensor::Wrap(tensor.raw_data(), {4 * kMiB}, {.device = kGpu}),
            StatusCode::kInvalidArgument, "has only"));
  if (Must(cuda::DeviceCount()) > 1) {
    EXPECT_TRUE(
        Fails(Tensor::Wrap(tensor.raw_data(), {1}, {.device = Device::Cuda(1)}),
              StatusCode::kInvalidArgument, "is on cuda:0"));
  }
  const Tensor read_only = Must(Tensor::Wrap(
      tensor.raw_data(), {1}, {.writable = false, .device = kGpu}));
  EXPECT_TRUE(Fails(read_only.CopyFrom(Must(Tensor::Zeros({1}))),
                    StatusCode::kFailedPrecondition, "read-only"));
}

GPU_TEST(GpuTensorTest, MemoryInUseOnOneStreamIsNotGivenToAnother) {
  const cuda::Stream first = Must(cuda::Stream::Create(0));
  const cuda::Stream second = Must(cuda::Stream::Create(0));
  {
    const cuda::StreamScope scope(first);
    EXPECT_EQ(cuda::CurrentStream(0).native(), first.native());
    EXPECT_EQ(cuda::CurrentStream(1).native(), nullptr);
    FillSlowly(Filled(100, 0), 1);
  }
  const cuda::StreamScope scope(second);
  const Tensor tensor = Filled(100, 2);
  Must(first.Synchronize());
  EXPECT_EQ(Must(ValueOf(tensor)), 2);
}

GPU_TEST(GpuTensorTest, WorkOnABorrowedStreamIsSeenAfterItsScope) {
  Must(cuda::SetCurrentDevice(0));
  CUstream native = nullptr;
  ASSERT_EQ(DRIVER(cuStreamCreate)(&native, CU_STREAM_NON_BLOCKING),
            CUDA_SUCCESS);
  const Tensor tensor = Filled(100, 0);
  {
    const cuda::StreamScope scope(cuda::Stream::Borrow(0, native));
    FillSlowly(tensor, 1);
  }
  EXPECT_EQ(Must(ValueOf(tensor)), 1);
}

GPU_TEST(GpuTensorTest, ComesBackFromDLPackAsTinesOwn) {
  DLManagedTensorVersioned* managed = Must(ToDLPack(Filled(100, 4)));
  EXPECT_EQ(managed->dl_tensor.device.device_type, kDLCUDA);
  const void* address = managed->dl_tensor.data;
  const Tensor tensor = Must(FromDLPack(managed));
  EXPECT_EQ(tensor.raw_data(), address);
  const Tensor other = Filled(100, 5);
  // Taken for foreign virtual memory, it could not be sent.
  auto child = Launch({.start_method = StartMethod::kSpawn}, &ValueOf, tensor);
  EXPECT_EQ(Must(Must(std::move(child)).Join()), 4);
  EXPECT_EQ(
      Must(ValueOf(Must(FromDLPack(Must(ToDLPack(FilledForeign(4, 6))))))), 6);
}

GPU_TEST(GpuTensorTest, PinsSharedMemoryInPlaceAndCopiesTheRest) {
  const Tensor shared = Must(Tensor::Zeros({kMiB}, {.shared = true}));
  EXPECT_FALSE(shared.is_pinned());
  EXPECT_EQ(Must(shared.Pin()).raw_data(), shared.raw_data());
  EXPECT_TRUE(shared.is_pinned());
  for (const Tensor& host : {Counting({10}), Must(Freeze(Counting({10})))}) {
    const Tensor pinned = Must(host.Pin());
    EXPECT_TRUE(pinned.is_pinned());
    EXPECT_FALSE(host.is_pinned());
    // A copy from pinned memory is not over when the driver's call returns.
    const Tensor gpu = Must(pinned.To(kGpu));
    std::memset(pinned.raw_data(), 0, pinned.nbytes());
    Must(pinned.CopyFrom(gpu));
    EXPECT_EQ(Read(pinned), Read(host));
  }
}

GPU_TEST(GpuTensorTest, PinsARecycledBufferOnceAndUnpinsIt) {
  auto pool =
      Must(LaunchPool({.start_method = StartMethod::kSpawn}, {.workers = 1}));
  const auto make = [] { return Tensor::Zeros({kMiB}, {.recycled = true}); };
  for (int round = 0; round < 20; ++round) {
    const Tensor batch = Must(pool.Submit(make).Get());
    EXPECT_EQ(Must(batch.Pin()).raw_data(), batch.raw_data());
    EXPECT_TRUE(batch.is_pinned());
  }
  Must(pool.Close());
  if (!IsFake()) return;
  EXPECT_LE(CallsTo("cuMemHostRegister"), 3);
  EXPECT_EQ(CallsTo("cuMemHostUnregister"), CallsTo("cuMemHostRegister"));
}

}  // namespace
}  // namespace tine::test
