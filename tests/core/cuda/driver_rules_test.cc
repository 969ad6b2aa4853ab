// Rules of the real driver that are easy to break without noticing.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <new>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "tine/core/cuda/internal/driver/driver.h"
#include "tine/launcher/channel/channel.h"
#include "tine/serialization/adapters/dlpack.h"
#include "tine/tests/core/cuda/gpu_support.h"
#include "tine/tests/support/failing_allocations.h"
#include "tine/tine.h"

namespace tine::test {
namespace {

using absl::StatusCode;

class DriverRulesTest : public testing::Test {};

const Context kSpawn{.start_method = StartMethod::kSpawn};

int CountNames(const std::filesystem::path& folder, const std::string& prefix) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    count += entry.path().filename().string().starts_with(prefix);
  }
  return count;
}

Tensor StillBeingFilled(int32_t value) {
  Tensor tensor = Filled(4, 0);
  FillSlowly(tensor, value);
  return tensor;
}

GPU_TEST(DriverRulesTest, SendingLeavesNoFileBehind) {
  const std::filesystem::path folder = IsFake() ? MakeFolder() : "/dev/shm";
  setenv("TINE_FAKE_CUDA_DIR", folder.c_str(), 1);
  const int before = CountNames(folder, "cuda.shm.");
  const Tensor tensor = Must(Must(Launch(kSpawn, &StillBeingFilled, 1)).Join());
  EXPECT_EQ(Must(ValueOf(tensor)), 1);
  EXPECT_EQ(CountNames(folder, "cuda.shm."), before);
}

GPU_TEST(DriverRulesTest, WithoutStreamWritesTheSenderWaitsForItsWork) {
  if (!IsFake()) GTEST_SKIP() << "Only the fake can turn those off";
  setenv("TINE_FAKE_CUDA_NO_WRITES", "1", 1);
  EXPECT_EQ(Must(Must(Launch(kSpawn, &ValueOf, StillBeingFilled(3))).Join()),
            3);
}

void WriteAndHang(const Tensor& tensor, const Sender<int>& queued) {
  for (int i = 0; i < 10; ++i) FillSlowly(tensor, -1);
  Must(queued.Send(0));
  Hang();
}

void KillABorrowerThatWrites(Tensor tensor) {
  auto queued = Must(MakeChannel<int>());
  auto child = Must(
      Launch(kSpawn, &WriteAndHang, std::exchange(tensor, {}), queued.sender));
  Must(queued.receiver.Receive(kPatience));
  Must(child.Stop(absl::ZeroDuration()));
}

GPU_TEST(DriverRulesTest, ABlockThatAKilledBorrowerUsedIsNotReused) {
  const int64_t before = FreeBytesAtRest();
  {
    Tensor tensor = Filled(kMiB, 1);
    const void* address = tensor.raw_data();
    KillABorrowerThatWrites(std::move(tensor));
    const Tensor next = Filled(kMiB, 2);
    EXPECT_NE(next.raw_data(), address);
    EXPECT_EQ(Must(ValueOf(next)), 2);
  }
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST(DriverRulesTest, AnOwnerIsKeptUntilAKilledBorrowersWorkHasEnded) {
  const Tensor memory = FilledForeign(kMiB, 1);
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> kept = owner;
  KillABorrowerThatWrites(Must(Tensor::Wrap(
      memory.raw_data(), {kMiB},
      {.dtype = DType::kInt32, .owner = std::move(owner), .device = kGpu})));
  Must(cuda::WaitForBorrowers(kPatience));
  EXPECT_TRUE(kept.expired());
  Fill(memory, 2);
  EXPECT_EQ(Must(ValueOf(memory)), 2);
}

// Captures a graph while `meanwhile` runs, and then for as long as tine's
// thread takes to poll several times.
CUresult CaptureForAWhile(
    CUstream stream, absl::FunctionRef<void()> meanwhile = [] {}) {
  Must(cuda::SetCurrentDevice(0));
  EXPECT_EQ(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_SUCCESS);
  meanwhile();
  absl::SleepFor(absl::Milliseconds(500));
  CUgraph graph = nullptr;
  return DRIVER(cuStreamEndCapture)(stream, &graph);
}

GPU_TEST(DriverRulesTest, WatchingASendDoesNotBreakAGraphCapture) {
  CUstream captured = MakeSideStream();
  auto channel = Must(MakeChannel<Tensor>());
  {
    const cuda::StreamScope scope(cuda::Stream::Borrow(0, MakeSideStream()));
    Must(channel.sender.Send(StillBeingFilled(1)));
    // The event behind this block's last use is polled too.
    StillBeingFilled(2);
  }
  EXPECT_EQ(CaptureForAWhile(captured), CUDA_SUCCESS);
  EXPECT_EQ(Must(ValueOf(Must(channel.receiver.Receive(kPatience)))), 1);
}

GPU_TEST(DriverRulesTest, FreeingIdleMemoryDoesNotBreakAGraphCapture) {
  for (const bool blocking : {false, true}) {
    CUstream captured = MakeSideStream();
    if (blocking) DRIVER(cuStreamCreate)(&captured, CU_STREAM_DEFAULT);
    const int64_t before = FreeBytesAtRest();
    // More than a process keeps for reuse.
    const auto bytes =
        static_cast<int64_t>(Must(cuda::GetMemoryInfo(0)).total_bytes / 8);
    Must(Tensor::Empty({bytes}, {.dtype = DType::kUInt8, .device = kGpu}));
    EXPECT_EQ(CaptureForAWhile(captured), CUDA_SUCCESS);
    EXPECT_TRUE(
        Eventually([&] { return FreeBytes() >= before - FreeBytesSlack(); }));
  }
}

GPU_TEST(DriverRulesTest, DroppingABlockDoesNotBreakItsStreamsCapture) {
  CUstream captured = MakeSideStream();
  const cuda::StreamScope scope(cuda::Stream::Borrow(0, captured));
  Tensor tensor = StillBeingFilled(1);
  const void* address = tensor.raw_data();
  EXPECT_EQ(CaptureForAWhile(captured, [&] { tensor = {}; }), CUDA_SUCCESS);
  const Tensor other = Must(Tensor::Empty({4}, {.device = kGpu}));
  EXPECT_NE(other.raw_data(), address);
}

GPU_TEST(DriverRulesTest, AnOwnersDeleterDoesNotBreakAGraphCapture) {
  CUstream captured = MakeSideStream();
  auto channel = Must(MakeChannel<Tensor>());
  auto owner = std::make_shared<Tensor>(FilledForeign(kMiB, 1));
  const std::weak_ptr<Tensor> kept = owner;
  void* data = owner->raw_data();
  Must(channel.sender.Send(Must(Tensor::Wrap(
      data, {kMiB},
      {.dtype = DType::kInt32, .owner = std::move(owner), .device = kGpu}))));
  EXPECT_EQ(CaptureForAWhile(captured,
                             [&] {
                               channel.receiver.Close();
                               EXPECT_TRUE(
                                   Eventually([&] { return kept.expired(); }));
                             }),
            CUDA_SUCCESS);
}

// Drops `tensor` under a graph capture, which makes the drop's wait fail, with
// a write to it still queued.
void DropWhileAWaitCannotSucceed(Tensor& tensor) {
  CUstream captured = MakeSideStream();
  CUstream side = MakeSideStream();
  for (int i = 0; i < 20; ++i) FillSlowlyOn(side, tensor, 1);
  EXPECT_NE(CaptureForAWhile(captured, [&] { tensor = {}; }), CUDA_SUCCESS);
}

GPU_TEST(DriverRulesTest, ABlockWhoseDropCouldNotWaitIsReusedOnlyAfterAWait) {
  const Tensor neighbor = Filled(4, 0);
  Tensor tensor = Filled(4, 0);
  const void* address = tensor.raw_data();
  DLManagedTensorVersioned* managed = Must(ToDLPack(tensor));
  managed->deleter(managed);
  DropWhileAWaitCannotSucceed(tensor);
  const auto allocate = [] {
    return Must(Tensor::Empty({4}, {.device = kGpu}));
  };
  const Tensor early = allocate();
  EXPECT_NE(early.raw_data(), address);
  Must(cuda::Synchronize(0));
  EXPECT_TRUE(Eventually([&] { return allocate().raw_data() == address; }));
}

GPU_TEST(DriverRulesTest, ALoanWhoseDropCouldNotWaitEndsOnlyAfterAWait) {
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  const auto lend = [] { return FilledForeign(kMiB, 0); };
  const auto is_back = [](absl::Duration wait) {
    return cuda::WaitForBorrowers(wait).ok();
  };
  Tensor tensor = Must(pool.Submit(lend).Get());
  DropWhileAWaitCannotSucceed(tensor);
  EXPECT_FALSE(Must(pool.Submit(is_back, absl::Milliseconds(300)).Get()));
  Must(cuda::Synchronize(0));
  EXPECT_TRUE(Must(pool.Submit(is_back, kPatience).Get()));
}

GPU_TEST(DriverRulesTest, AForwardedTensorIsWaitedForByTheThreadThatDropsIt) {
  if (!IsFake()) GTEST_SKIP() << "Only the fake counts calls";
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  Tensor tensor = Must(pool.Submit([] { return Filled(4, 7); }).Get());
  auto go = Must(MakeChannel<int>());
  auto value = pool.Submit(
      [](const Tensor& forwarded, const Receiver<int>& start) {
        Must(start.Receive(kPatience));
        return Must(ValueOf(forwarded));
      },
      tensor, go.receiver);
  const int before = CallsTo("cuCtxSynchronize");
  tensor = {};
  EXPECT_EQ(CallsTo("cuCtxSynchronize"), before + 1);
  Must(go.sender.Send(0));
  EXPECT_EQ(Must(value.Get()), 7);
  EXPECT_EQ(CallsTo("cuCtxSynchronize"), before + 1);
}

GPU_TEST(DriverRulesTest, BlocksAreDroppedAndReusedWithNoHostMemoryLeft) {
  const int64_t before = FreeBytesAtRest();
  {
    auto channel = Must(MakeChannel<Tensor>());
    std::vector<std::unique_ptr<Tensor>> tensors(8);
    for (auto& tensor : tensors) {
      tensor = std::make_unique<Tensor>(Filled(4, 0));
    }
    Must(channel.sender.Send(*tensors[2]));
    {
      const FailingAllocations failing({});
      Exposed([&] {
        for (const int index : {0, 2, 4, 5}) tensors[index].reset();
      });
    }
    EXPECT_GT(FailEachAllocation([] {
                try {
                  const absl::Status status = Exposed([] {
                    return Tensor::Empty({4}, {.device = kGpu}).status();
                  });
                  EXPECT_TRUE(status.ok() || IsResourceExhausted(status));
                } catch (const std::bad_alloc&) {
                  return;
                }
              }),
              2);
  }
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST(DriverRulesTest, OnlyAStickyErrorIsCalledAFailedKernel) {
  ASSERT_OK(internal::StartDriver());
  const auto blames_a_kernel = [](int error) {
    return internal::CudaStatus(static_cast<CUresult>(error), "work")
               .message()
               .find("A kernel failed") != std::string::npos;
  };
  for (const int error : {226, 700, 702, 710, 714, 719, 721, 810, 911}) {
    EXPECT_TRUE(blames_a_kernel(error)) << error;
  }
  for (const int error : {1, 2, 600, 701, 720, 900, 901}) {
    EXPECT_FALSE(blames_a_kernel(error)) << error;
  }
}

GPU_TEST(DriverRulesTest, ABlockOutByDLPackIsNotReusedUnderASideStream) {
  CUstream side = MakeSideStream();
  DLManagedTensorVersioned* managed = nullptr;
  {
    const Tensor tensor = Filled(100, 0);
    managed = Must(ToDLPack(tensor));
    FillSlowlyOn(side, tensor, 1);
  }
  managed->deleter(managed);
  const Tensor next = Filled(100, 2);
  Must(cuda::Synchronize(0));
  EXPECT_EQ(Must(ValueOf(next)), 2);
}

absl::StatusOr<Tensor> WrapInts(void* data, int64_t bytes) {
  return Tensor::Wrap(data, {bytes / 4},
                      {.dtype = DType::kInt32, .device = kGpu});
}

GPU_TEST(DriverRulesTest, ATensorCannotReachPastWhatIsMapped) {
  void* data = MapVirtualMemory(64 * kMiB, 2, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_OK(WrapInts(data, 4 * kMiB));
  EXPECT_TRUE(Fails(WrapInts(data, 5 * kMiB), StatusCode::kInvalidArgument,
                    "has only 4194304"));
}

GPU_TEST(DriverRulesTest, AnotherLibrarysVirtualMemoryIsLentIfItCanBe) {
  auto* data = static_cast<std::byte*>(
      MapVirtualMemory(64 * kMiB, 2, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  const Tensor tensor = Must(WrapInts(data + 3 * kMiB, kMiB));
  Fill(tensor, 1);
  const auto overwrite = [](const Tensor& received) {
    const int32_t before = Must(ValueOf(received));
    Fill(received, 2);
    return before;
  };
  EXPECT_EQ(Must(Must(Launch(kSpawn, overwrite, tensor)).Join()), 1);
  EXPECT_EQ(Must(ValueOf(tensor)), 2);
}

GPU_TEST(DriverRulesTest, MemoryThatCannotBeLentNamesItsCauseAndTheCure) {
  const auto expect_refused = [](void* data, int64_t bytes, const char* cause) {
    const Tensor tensor = Must(WrapInts(data, bytes));
    const absl::Status status = Launch(kSpawn, &ValueOf, tensor).status();
    EXPECT_TRUE(Fails(status, StatusCode::kFailedPrecondition, cause));
    EXPECT_TRUE(Fails(status, StatusCode::kFailedPrecondition, "Clone()"));
  };
  expect_refused(MapVirtualMemory(2 * kMiB, 1, CU_MEM_HANDLE_TYPE_NONE), kMiB,
                 "no exportable handle type");
  expect_refused(
      MapVirtualMemory(4 * kMiB, 2, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
      3 * kMiB, "several mappings");
  Must(cuda::SetCurrentDevice(0));
  CUdeviceptr pooled = 0;
  ASSERT_EQ(DRIVER(cuMemAllocAsync)(&pooled, kMiB, nullptr), CUDA_SUCCESS);
  expect_refused(reinterpret_cast<void*>(pooled), kMiB, "cudaMallocAsync");
}

std::atomic<bool> call_is_waiting{false};
std::atomic<bool> call_may_end{false};

GPU_TEST(DriverRulesTest, ACallThatWaitsHoldsUpNoOtherThreadsReceive) {
  if (!IsFake()) GTEST_SKIP() << "Only the fake can hold a call up";
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  const auto receive = [&](int64_t count) {
    const auto make = [](int64_t size) {
      static Tensor* const kept = new Tensor[8];
      return kept[size / kMiB] = Filled(size, 5);
    };
    return Must(pool.Submit(make, count).Get());
  };
  int64_t count = 0;
  for (const std::string function : {"cuMemUnmap", "cuMemSetAccess"}) {
    receive(count += kMiB);
    call_is_waiting = call_may_end = false;
    BeforeNextCall(function.c_str(), [] {
      call_is_waiting = true;
      const absl::Time give_up = absl::Now() + absl::Seconds(10);
      while (!call_may_end && absl::Now() < give_up) usleep(1000);
      call_is_waiting = false;
    });
    std::thread other([&, size = count += kMiB] {
      if (function == "cuMemUnmap") return cuda::ReleaseIdleMemory();
      receive(size);
    });
    EXPECT_TRUE(Eventually([] { return call_is_waiting.load(); }));
    EXPECT_EQ(Must(ValueOf(receive(count += kMiB))), 5);
    EXPECT_TRUE(call_is_waiting) << "The receive waited for " << function;
    call_may_end = true;
    other.join();
  }
}

GPU_TEST(DriverRulesTest, WorkOnAStreamIsSeenAfterTheStreamIsDestroyed) {
  const Tensor tensor = Filled(100, 0);
  {
    const cuda::StreamScope scope(Must(cuda::Stream::Create(0)));
    FillSlowly(tensor, 1);
  }
  EXPECT_EQ(Must(ValueOf(tensor)), 1);
}

// Stops as soon as the driver gets to the work that it has sent.
void SendAndStop(const Sender<Tensor>& out) {
  const Tensor tensor = Filled(4, 0);
  Must(cuda::SetCurrentDevice(0));
  static std::atomic<bool> sent{false};
  FillSlowly(tensor, 1);
  Must(out.Send(tensor));
  Must(cuda::Synchronize(0));
  for (int i = 0; i < 10; ++i) FillSlowly(tensor, 1);
  DRIVER(cuLaunchHostFunc)(
      nullptr,
      [](void*) {
        while (!sent) usleep(1000);
        raise(SIGSTOP);
      },
      nullptr);
  Must(out.Send(tensor));
  sent = true;
  Hang();
}

GPU_TEST(DriverRulesTest, AStoppedSenderGivesAnErrorNotAHang) {
  auto channel = Must(MakeChannel<Tensor>());
  auto child = Must(Launch(kSpawn, &SendAndStop, channel.sender));
  ASSERT_OK(channel.receiver.Receive(kPatience));
  EXPECT_TRUE(Fails(channel.receiver.Receive(kPatience), StatusCode::kAborted,
                    "has been stopped"));
  Must(child.Stop(absl::ZeroDuration()));
}

}  // namespace
}  // namespace tine::test
