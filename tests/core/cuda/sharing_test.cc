// GPU tensors between processes, by both of CUDA's ways to share memory.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <iterator>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tine/launcher/channel/channel.h"
#include "tine/tests/core/cuda/gpu_support.h"
#include "tine/tine.h"

namespace tine::test {
namespace {

using absl::StatusCode;

constexpr int64_t kCount = 4 * kMiB;  // 16 MiB of int32.

// Fork is not among the methods: the parent of these children uses CUDA.
class SharingTest
    : public testing::TestWithParam<std::tuple<Memory, StartMethod>> {
 protected:
  static Memory memory() { return std::get<0>(GetParam()); }
  static Context context(ProcessOptions options = {}) {
    return {std::get<1>(GetParam()), std::move(options)};
  }
};

INSTANTIATE_TEST_SUITE_P(
    , SharingTest,
    testing::Combine(testing::Values(Memory::kOwn, Memory::kForeign),
                     testing::Values(StartMethod::kSpawn,
                                     StartMethod::kForkServer)),
    [](const auto& each) {
      return (std::get<0>(each.param) == Memory::kOwn ? "own_" : "foreign_") +
             AbslUnparseFlag(std::get<1>(each.param));
    });

class HandoverTest : public testing::Test {};
class HandoverTrapTest : public testing::Test {};
TINE_TEST_SUITE(ProducerTest);

const Context kSpawn{.start_method = StartMethod::kSpawn};

GPU_TEST_P(SharingTest, AViewArrivesAsTheSameMemory) {
  const Tensor tensor = Filled(memory(), 1000, 1);
  const auto overwrite = [](const Tensor& view) {
    const int32_t before = Must(ValueOf(view));
    FillSlowly(view, 2);
    return std::tuple(before, view.device(), view.is_shared());
  };
  auto child =
      Must(Launch(context(), overwrite, Must(tensor.Slice(0, 10, 20))));
  EXPECT_EQ(Must(child.Join()), std::tuple(1, kGpu, true));
  std::vector<int32_t> expected(1000, 1);
  std::fill_n(expected.begin() + 10, 10, 2);
  EXPECT_EQ(Must(tensor.ToVector<int32_t>()), expected);
}

GPU_TEST_P(SharingTest, MemoryThatIsLentIsNeitherFreedNorReused) {
  auto go = Must(MakeChannel<int>());
  const auto read_later = [](const Tensor& tensor, const Receiver<int>& when) {
    Must(when.Receive(kPatience));
    return ValueOf(tensor);
  };
  auto child = Must(
      Launch(context(), read_later, Filled(memory(), kCount, 1), go.receiver));
  const Tensor next = Filled(memory(), kCount, 2);
  cuda::ReleaseIdleMemory();
  const Tensor another = Filled(memory(), kCount, 3);
  Must(go.sender.Send(0));
  EXPECT_EQ(Must(child.Join()), 1);
}

Tensor Produce(Memory memory) {
  Tensor tensor = Filled(memory, kCount, 0);
  FillSlowly(tensor, 8);
  return tensor;
}

GPU_TEST_P(ProducerTest, AResultOutlivesItsProducer) {
  auto child = Must(Launch(context(), &Produce, Memory::kOwn));
  const Tensor tensor = Must(child.Join(kPatience));
  EXPECT_FALSE(IsRunning(child.pid()));
  EXPECT_EQ(Must(ValueOf(tensor)), 8);
}

GPU_TEST_P(ProducerTest, ALenderOfLegacyMemoryStaysWithoutHoldingUpJoin) {
  pid_t pid = 0;
  Tensor tensor;
  {
    auto child = Must(Launch(context(), &Produce, Memory::kForeign));
    pid = child.pid();
    tensor = Must(child.Join(kPatience));
    EXPECT_EQ(child.exit_info().value().exit_code, 0);
    EXPECT_OK(child.Stop());
  }
  EXPECT_TRUE(IsRunning(pid));
  EXPECT_EQ(Must(ValueOf(tensor)), 8);
  tensor = Tensor();
  // Reaped too, with no further call on tine.
  EXPECT_TRUE(Eventually([&] { return kill(pid, 0) != 0; }));
}

GPU_TEST_P(ProducerTest, AWorkerThatLentLegacyMemoryDoesNotHoldUpItsPool) {
  std::vector<Tensor> tensors;
  {
    auto pool =
        Must(LaunchPool(context(), {.max_tasks_per_worker = 1, .gpus = {0}}));
    for (int i = 0; i < 2; ++i) {
      tensors.push_back(Must(pool.Submit(&Produce, Memory::kForeign).Get()));
    }
    EXPECT_OK(pool.Close(kPatience));
  }
  for (const Tensor& tensor : tensors) EXPECT_EQ(Must(ValueOf(tensor)), 8);
}

GPU_TEST_P(SharingTest, WhatAProducerSentBeforeItExitedArrives) {
  auto channel = Must(MakeChannel<Tensor>());
  const auto send = [](Memory memory, const Sender<Tensor>& out) {
    return out.Send(Produce(memory));
  };
  ASSERT_OK(Must(Launch(context(), send, memory(), channel.sender)).Join());
  EXPECT_EQ(Must(ValueOf(Must(channel.receiver.Receive(kPatience)))), 8);
}

void SendAndHang(Memory memory, const Sender<Tensor>& out,
                 const Sender<int>& sent) {
  Must(out.Send(Produce(memory)));
  Must(cuda::Synchronize(0));
  Must(sent.Send(0));
  Hang();
}

GPU_TEST_P(SharingTest, AKilledProducerLeavesItsDataOrAClearError) {
  for (const bool open_first : {false, true}) {
    auto channel = Must(MakeChannel<Tensor>());
    auto sent = Must(MakeChannel<int>());
    auto child = Must(
        Launch(context(), &SendAndHang, memory(), channel.sender, sent.sender));
    Must(sent.receiver.Receive(kPatience));
    absl::StatusOr<Tensor> tensor;
    if (open_first) tensor = Must(channel.receiver.Receive(kPatience));
    Must(child.Stop(absl::ZeroDuration()));
    if (!open_first) tensor = channel.receiver.Receive(kPatience);
    const absl::StatusOr<int32_t> value =
        tensor.ok() ? ValueOf(*tensor) : tensor.status();
    if (memory() == Memory::kOwn) {
      EXPECT_EQ(Must(value), 8);
    } else {
      EXPECT_TRUE(Fails(value, StatusCode::kAborted,
                        "ended with process " + std::to_string(child.pid())));
    }
  }
  EXPECT_EQ(Must(ValueOf(Filled(4, 1))), 1);
}

// Does all that a first launch and a first send do, some of which waits for the
// GPU. The receiver gets one tensor of zeros.
Tensor WarmUp(const Sender<Tensor>& out, const Receiver<int>& go) {
  LoadKernels();
  const Tensor first = Filled(4, 0);
  FillSlowly(first, 0);
  Must(out.Send(first));
  Must(go.Receive(kPatience));
  return Filled(4, 0);
}

// Launches `send`, and takes the tensor that its WarmUp sends.
template <typename Send, typename... Arguments>
Process<void> LaunchWarm(Channel<Tensor>& channel, Send send,
                         Arguments... arguments) {
  auto go = Must(MakeChannel<int>());
  auto child =
      Must(Launch(kSpawn, send, channel.sender, go.receiver, arguments...));
  channel.sender.Close();
  EXPECT_EQ(Must(ValueOf(Must(channel.receiver.Receive(kPatience)))), 0);
  Must(go.sender.Send(0));
  return child;
}

// Sends a tensor whose work never ends, and dies: at once, or as soon as the
// driver gets to that work.
void SendUnfinished(const Sender<Tensor>& out, const Receiver<int>& go,
                    bool at_once) {
  const Tensor tensor = WarmUp(out, go);
  Must(cuda::SetCurrentDevice(0));
  // Enough for a real GPU to be busy still when the send has returned.
  for (int i = 0; i < 10; ++i) FillSlowly(tensor, 1);
  DRIVER(cuLaunchHostFunc)(
      nullptr, [](void*) { kill(getpid(), SIGKILL); }, nullptr);
  FillSlowly(tensor, 2);
  Must(out.Send(tensor));
  if (at_once) raise(SIGKILL);
  Hang();
}

GPU_TEST(HandoverTest, AProducerThatDiesInMidWorkGivesAnErrorNotGarbage) {
  for (const bool at_once : {true, false}) {
    auto channel = Must(MakeChannel<Tensor>());
    auto child = LaunchWarm(channel, &SendUnfinished, at_once);
    if (at_once) child.Join(kPatience).IgnoreError();
    EXPECT_TRUE(Fails(channel.receiver.Receive(kPatience), StatusCode::kAborted,
                      "ended before its work"));
  }
}

// Lives on after its kernel has failed, as a parent would.
void SendAfterAFault(const Sender<Tensor>& out, const Receiver<int>& go) {
  const Tensor tensor = WarmUp(out, go);
  for (int i = 0; i < 10; ++i) FillSlowly(tensor, 1);
  QueueTrap();
  Must(out.Send(tensor));
  Hang();
}

GPU_TEST(HandoverTrapTest, ASendersFailedKernelGivesAnErrorNotAHang) {
  auto channel = Must(MakeChannel<Tensor>());
  auto child = LaunchWarm(channel, &SendAfterAFault);
  const absl::Status status = channel.receiver.Receive(kPatience).status();
  if (absl::IsOutOfRange(status) && !IsFake()) {
    GTEST_SKIP() << "The driver reported the fault before the send";
  }
  EXPECT_TRUE(Fails(status, StatusCode::kAborted, "A kernel failed"));
  EXPECT_EQ(Must(ValueOf(Filled(4, 2))), 2);
}

void HoldAll(const Receiver<Tensor>& in, const Sender<int>& holding) {
  std::vector<Tensor> held(100);
  for (Tensor& tensor : held) tensor = Must(in.Receive(kPatience));
  Must(holding.Send(0));
  Hang();
}

Tensor Unwritten(Memory memory) {
  if (memory == Memory::kOwn) {
    return Must(Tensor::Empty({kCount}, {.device = kGpu}));
  }
  return UnwrittenForeign(kCount);
}

GPU_TEST_P(SharingTest, TheProducerGetsBackWhatWasNeverOpened) {
  const int64_t before = FreeBytesAtRest();
  auto channel = Must(MakeChannel<Tensor>({.capacity = 100}));
  for (int i = 0; i < 100; ++i) Must(channel.sender.Send(Unwritten(memory())));
  cuda::ReleaseIdleMemory();
  EXPECT_LE(FreeBytes(), before - 1600 * kMiB + FreeBytesSlack());
  channel.receiver.Close();
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST_P(SharingTest, TheProducerGetsBackWhatAKilledConsumerHeld) {
  const int64_t before = FreeBytesAtRest();
  auto channel = Must(MakeChannel<Tensor>());
  auto holding = Must(MakeChannel<int>());
  auto child =
      Must(Launch(context(), &HoldAll, channel.receiver, holding.sender));
  for (int i = 0; i < 100; ++i) Must(channel.sender.Send(Unwritten(memory())));
  Must(holding.receiver.Receive(kPatience));
  cuda::ReleaseIdleMemory();
  EXPECT_LE(FreeBytes(), before - 1600 * kMiB + FreeBytesSlack());
  Must(child.Stop(absl::ZeroDuration()));
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST_P(SharingTest, AnIdleConsumerKeepsNothingThatItsLenderFreed) {
  auto pool = Must(LaunchPool(context(), {.gpus = {0}}));
  ASSERT_OK(pool.Submit([] { return ValueOf(Filled(1, 0)); }).Get());
  const int64_t before = FreeBytesAtRest();
  ASSERT_OK(pool.Submit(&ValueOf, Filled(memory(), kCount, 1)).Get());
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST_P(SharingTest, AGpuIsMatchedByUuidNotByIndex) {
  const Tensor tensor = Filled(memory(), 4, 6);
  if (Must(cuda::DeviceCount()) < 2 || std::getenv("CUDA_VISIBLE_DEVICES")) {
    GTEST_SKIP() << "Needs two GPUs, and CUDA_VISIBLE_DEVICES unset";
  }
  const auto read = [](const Tensor& received) {
    return std::pair(received.device().index(), Must(ValueOf(received)));
  };
  const auto seeing = [](const char* gpus) {
    return context({.environment = {{"CUDA_VISIBLE_DEVICES", gpus}}});
  };
  EXPECT_EQ(Must(Must(Launch(seeing("1,0"), read, tensor)).Join()),
            std::pair(1, 6));
  EXPECT_TRUE(Fails(Must(Launch(seeing("1"), read, tensor)).Join(),
                    StatusCode::kUnavailable, "which this process cannot see"));
}

GPU_TEST_P(SharingTest, AForwardedTensorLivesUntilItsLastHolderLetsGo) {
  const int64_t before = FreeBytesAtRest();
  auto to_c = Must(MakeChannel<Tensor>());
  auto to_a = Must(MakeChannel<Tensor>());
  const auto forward = [](const Tensor& tensor, const Sender<Tensor>& first,
                          const Sender<Tensor>& second) {
    Must(first.Send(tensor));
    Must(second.Send(tensor));
  };
  Tensor original = Filled(memory(), kCount, 1);
  const void* address = original.raw_data();
  auto b = Must(Launch(context(), forward, std::exchange(original, {}),
                       to_c.sender, to_a.sender));
  ASSERT_OK(b.Join(kPatience));
  EXPECT_FALSE(IsRunning(b.pid()));

  Tensor back = Must(to_a.receiver.Receive(kPatience));
  EXPECT_EQ(back.raw_data(), address);
  Fill(back, 2);
  back = Tensor();
  cuda::ReleaseIdleMemory();
  Filled(memory(), kCount, 3);

  const auto read = [](const Receiver<Tensor>& in) {
    return ValueOf(Must(in.Receive(kPatience)));
  };
  EXPECT_EQ(Must(Must(Launch(context(), read, to_c.receiver)).Join()), 2);
  EXPECT_TRUE(MemoryComesBack(before));
}

void ReadEach(const Receiver<Tensor>& in, const Sender<int32_t>& out) {
  for (auto tensor = in.Receive(); tensor.ok(); tensor = in.Receive()) {
    Must(out.Send(Must(ValueOf(*tensor))));
  }
}

GPU_TEST_P(SharingTest, TheReceiverSeesWorkQueuedJustBeforeEverySend) {
  auto tensors = Must(MakeChannel<Tensor>());
  auto values = Must(MakeChannel<int32_t>());
  auto child =
      Must(Launch(context(), &ReadEach, tensors.receiver, values.sender));
  const Tensor buffer = Filled(memory(), 1000, -1);
  const cuda::StreamScope scope(Must(cuda::Stream::Create(0)));
  for (int round = 0; round < 100; ++round) {
    FillSlowly(buffer, round);
    Must(tensors.sender.Send(buffer));
    ASSERT_EQ(Must(values.receiver.Receive(kPatience)), round);
  }
  if (IsFake()) {
    EXPECT_EQ(CallsTo("cuStreamWriteValue64"), 100);
    EXPECT_EQ(CallsTo("cuEventCreate"), 1);
  }
}

// Queues its work only as it is being sent.
struct MadeLate {
  Tensor TineGetState() const {
    FillSlowly(tensor, 2);
    return tensor;
  }
  static absl::StatusOr<MadeLate> TineFromState(Tensor state) {
    return MadeLate{std::move(state)};
  }

  Tensor tensor;
};

GPU_TEST(HandoverTest, TheReceiverSeesWorkThatALaterHookQueued) {
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  ASSERT_OK(pool.WaitUntilReady(kPatience));
  const auto read = [](const Tensor&, const MadeLate& late) {
    return ValueOf(late.tensor);
  };
  // Both lie in one segment.
  EXPECT_EQ(Must(pool.Submit(read, Filled(4, 1), MadeLate{Filled(4, 1)}).Get()),
            2);
}

GPU_TEST(HandoverTest, AProcessCanReceiveFromItself) {
  auto channel = Must(MakeChannel<Tensor>());
  const Tensor tensor = Filled(4, 0);
  {
    const cuda::StreamScope scope(Must(cuda::Stream::Create(0)));
    FillSlowly(tensor, 1);
    Must(channel.sender.Send(tensor));
  }
  const cuda::StreamScope other(Must(cuda::Stream::Create(0)));
  EXPECT_EQ(Must(ValueOf(Must(channel.receiver.Receive(kPatience)))), 1);
}

GPU_TEST_P(SharingTest, NeedsNoRightToTakeAnotherProcessesDescriptors) {
  constexpr unsigned kPidfdGetfdCall = 438;
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kPidfdGetfdCall, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    GTEST_SKIP() << "This kernel has no seccomp filters";
  }
  const auto read = [](const Tensor& cpu, const Tensor& gpu) {
    const bool refused =
        syscall(kPidfdGetfdCall, -1, 0, 0) < 0 && errno == EPERM;
    return std::tuple(refused, Must(ValueOf(cpu)), Must(ValueOf(gpu)));
  };
  const Tensor cpu =
      Must(Tensor::FromValues<int32_t>({2}, {4, 4}, {.shared = true}));
  EXPECT_EQ(
      Must(Must(Launch(context(), read, cpu, Filled(memory(), 4, 5))).Join()),
      std::tuple(true, 4, 5));
}

GPU_TEST(HandoverTest, AThousandTensorsCrossInAFewDescriptors) {
  std::vector<Tensor> tensors(1000);
  for (int i = 0; i < 1000; ++i) {
    tensors[i] = Must(Tensor::FromValues<int32_t>({1}, {i}, {.device = kGpu}));
  }
  const auto check = [](const std::vector<Tensor>& received) {
    int wrong = 0;
    for (int i = 0; i < 1000; ++i) wrong += Must(ValueOf(received[i])) != i;
    return std::pair(wrong, DescriptorCount());
  };
  const auto [wrong, descriptors] =
      Must(Must(Launch(kSpawn, check, tensors)).Join());
  EXPECT_EQ(wrong, 0);
  EXPECT_LT(descriptors, 150);
}

GPU_TEST(HandoverTest, ASteadyStreamReusesMemoryAndMappingsAndLeaksNothing) {
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  const auto round = [&](int32_t value) {
    EXPECT_EQ(Must(pool.Submit(&ValueOf, Filled(kMiB, value)).Get()), value);
  };
  round(0);
  const int descriptors = DescriptorCount();
  const int64_t before = FreeBytes();
  for (int32_t value = 1; value < 50; ++value) round(value);
  EXPECT_LE(DescriptorCount(), descriptors + 8);
  EXPECT_GE(FreeBytes(), before - 8 * kMiB - FreeBytesSlack());
  if (IsFake()) {
    EXPECT_LE(Must(pool.Submit([] { return CallsTo("cuMemMap"); }).Get()), 3);
  }
}

GPU_TEST(HandoverTest, AConsumersQueuedReadsEndBeforeItsLeaseDoes) {
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  auto in = Must(MakeChannel<Tensor>());
  auto dropped = Must(MakeChannel<int>());
  auto reused = Must(MakeChannel<int>());
  const auto copy_and_drop = [](const Receiver<Tensor>& tensors,
                                const Sender<int>& done,
                                const Receiver<int>& go) {
    FillSlowly(Filled(4, 0), 0);
    const Tensor copy = Must(Must(tensors.Receive(kPatience)).Clone());
    Must(done.Send(0));
    Must(go.Receive(kPatience));
    return ValueOf(copy);
  };
  auto copied =
      pool.Submit(copy_and_drop, in.receiver, dropped.sender, reused.receiver);
  Must(in.sender.Send(Filled(kMiB, 1)));
  Must(dropped.receiver.Receive(kPatience));
  const Tensor same_place = Filled(kMiB, 2);
  Must(reused.sender.Send(0));
  EXPECT_EQ(Must(copied.Get()), 1);
}

GPU_TEST(HandoverTest, WithoutTheVirtualMemoryApiOwnMemoryGoesByLegacyIpc) {
  if (!IsFake()) GTEST_SKIP() << "Only the fake can turn that API off";
  setenv("TINE_FAKE_CUDA_NO_VMM", "1", 1);
  EXPECT_EQ(Must(Must(Launch(kSpawn, &ValueOf, Filled(4, 3))).Join()), 3);
  EXPECT_EQ(CallsTo("cuMemCreate"), 0);
  const Tensor result =
      Must(Must(Launch(kSpawn, &Produce, Memory::kOwn)).Join());
  EXPECT_EQ(Must(ValueOf(result)), 8);
}

GPU_TEST(HandoverTest, MemoryThatCudaCannotExportNamesTheCure) {
  Must(cuda::SetCurrentDevice(0));
  CUdeviceptr base = 0;
  ASSERT_EQ(DRIVER(cuMemAllocManaged)(&base, 64, CU_MEM_ATTACH_GLOBAL),
            CUDA_SUCCESS);
  const Tensor managed =
      Must(Tensor::Wrap(reinterpret_cast<void*>(base), {16},
                        {.dtype = DType::kInt32, .device = kGpu}));
  Fill(managed, 4);
  EXPECT_TRUE(Fails(Launch(kSpawn, &ValueOf, managed),
                    StatusCode::kFailedPrecondition,
                    "(cudaMallocManaged). Send a copy made with Clone()"));
  EXPECT_EQ(Must(Must(Launch(kSpawn, &ValueOf, Must(managed.Clone()))).Join()),
            4);
}

GPU_TEST(HandoverTest, ALenderCanWaitUntilItsMemoryIsBack) {
  auto channel = Must(MakeChannel<Tensor>());
  Must(channel.sender.Send(FilledForeign(4, 1)));
  EXPECT_TRUE(Fails(cuda::WaitForBorrowers(absl::Milliseconds(1)),
                    StatusCode::kDeadlineExceeded));
  channel.receiver.Close();
  EXPECT_OK(cuda::WaitForBorrowers(kPatience));
}

// With nothing but the driver, like a program that has never heard of tine.
int32_t ReadAsAStranger(const std::string& bytes) {
  cuda::IpcHandle handle;
  bytes.copy(reinterpret_cast<char*>(&handle), sizeof handle);
  CUcontext context = nullptr;
  CUdeviceptr base = 0;
  int32_t value = -1;
  DRIVER(cuInit)(0);
  DRIVER(cuDevicePrimaryCtxRetain)(&context, 0);
  DRIVER(cuCtxSetCurrent)(context);
  DRIVER(cuIpcOpenMemHandle)(&base,
                             std::bit_cast<CUipcMemHandle>(handle.memory),
                             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  DRIVER(cuMemcpyDtoHAsync)(&value, base + handle.offset, sizeof value,
                            nullptr);
  DRIVER(cuCtxSynchronize)();
  DRIVER(cuIpcCloseMemHandle)(base);
  return value;
}

GPU_TEST(HandoverTest, HandlesServeProcessesThatShareNoChannel) {
  const Tensor own =
      Must(Tensor::FromValues<int32_t>({3}, {5, 6, 7}, {.device = kGpu}));
  EXPECT_TRUE(Fails(cuda::ExportIpcHandle(own), StatusCode::kFailedPrecondition,
                    "CloneForIpc"));
  const Tensor tensor = Must(cuda::CloneForIpc(own, 0));
  const cuda::IpcHandle handle =
      Must(cuda::ExportIpcHandle(Must(tensor.Slice(0, 1, 3))));
  const std::string bytes(reinterpret_cast<const char*>(&handle),
                          sizeof handle);
  EXPECT_EQ(Must(Must(Launch(kSpawn, &ReadAsAStranger, bytes)).Join()), 6);

  const auto overwrite = [](const std::string& sent) {
    cuda::IpcHandle received;
    sent.copy(reinterpret_cast<char*>(&received), sizeof received);
    Fill(Must(cuda::OpenIpcHandle(received, {2}, {.dtype = DType::kInt32})), 9);
    return cuda::OpenIpcHandle(received, {kCount}).status();
  };
  EXPECT_TRUE(Fails(Must(Launch(kSpawn, overwrite, bytes)).Join(),
                    StatusCode::kInvalidArgument, "does not fit"));
  EXPECT_EQ(Must(tensor.ToVector<int32_t>()), std::vector({5, 9, 9}));
  EXPECT_EQ(Must(cuda::OpenIpcHandle(handle, {2})).raw_data(),
            Must(tensor.Select(0, 1)).raw_data());
}

}  // namespace
}  // namespace tine::test
