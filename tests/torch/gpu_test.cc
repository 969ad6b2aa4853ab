// libtorch's GPU tensors between processes. The same cases run with a CUDA
// build of libtorch on a GPU, and with any build on the fake driver; see
// fake_cuda/backend.h.

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "ATen/ops/arange.h"
#include "ATen/ops/complex.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/full.h"
#include "absl/strings/str_cat.h"
#include "c10/core/AllocatorConfig.h"
#include "c10/core/CachingDeviceAllocator.h"
#include "c10/core/GradMode.h"
#include "c10/core/StreamGuard.h"
#include "tine/serialization/adapters/torch.h"
#include "tine/tests/core/cuda/gpu_support.h"
#include "tine/tine.h"
#include "torch/nn/module.h"

namespace tine::test {
namespace {

using absl::StatusCode;
using Tensors = std::vector<at::Tensor>;

// Starts the program again with the fake backend, if one is named. Were Bazel
// to set LD_PRELOAD, each command of its own scripts would load libtorch too.
[[gnu::constructor]] void PreloadTheFake(int /*argc*/, char** argv) {
  const char* fake = std::getenv("TINE_FAKE_LIBTORCH_CUDA");
  if (fake == nullptr) return;
  setenv("LD_PRELOAD", std::filesystem::absolute(fake).c_str(), 1);
  unsetenv("TINE_FAKE_LIBTORCH_CUDA");
  execv(argv[0], argv);
  std::abort();
}

const at::Device kCuda(at::kCUDA, 0);
// An int32 all of whose bytes are 1.
constexpr int32_t kOnes = 0x01010101;

TINE_TEST_SUITE(TorchGpuTest);
class TorchGpuViewTest : public testing::Test {};

// Call this before the test starts CUDA, so that fork works too.
auto Workers(const Context& context, int count = 1) {
  return Must(LaunchPool(context, {.workers = count, .gpus = {0}}));
}

at::Tensor Full(int64_t count, int32_t value) {
  return at::full({count}, value, at::device(kCuda).dtype(at::kInt));
}

at::Tensor Ramp(at::IntArrayRef shape) {
  return at::arange(c10::multiply_integers(shape), at::kFloat).view(shape);
}

// The value of every element, or -1 if they differ.
int32_t Value(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu();
  const auto least = host.min().item<int32_t>();
  return least == host.max().item<int32_t>() ? least : -1;
}

void Finish() { Must(cuda::Synchronize(0)); }

// A stream of libtorch's, which the default stream does not wait for.
c10::Stream SideStream() {
  Finish();
  return c10::impl::getDeviceGuardImpl(at::kCUDA)->getNewStream(kCuda, 0);
}

// Queues a pause of 50 ms, and then the setting of every byte.
void SetBytesSlowly(const at::Tensor& tensor, uint8_t byte, void* stream) {
  Must(cuda::SetCurrentDevice(0));
  const auto pause = [](void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  const auto native = static_cast<CUstream>(stream);
  EXPECT_EQ(DRIVER(cuLaunchHostFunc)(native, pause, nullptr), CUDA_SUCCESS);
  EXPECT_EQ(
      DRIVER(cuMemsetD8Async)(reinterpret_cast<CUdeviceptr>(tensor.data_ptr()),
                              byte, tensor.nbytes(), native),
      CUDA_SUCCESS);
}

void ReleaseAllIdleMemory() {
  cuda::ReleaseIdleMemory();
  c10::getDeviceAllocator(at::kCUDA)->emptyCache();
}

struct Labelled {
  std::string label;
  at::Tensor tensor;
  static constexpr auto kTineFields =
      std::tuple(&Labelled::label, &Labelled::tensor);
};

GPU_TEST_P(TorchGpuTest, AnArgumentAResultAMessageAndAFieldAreTheSameMemory) {
  auto pool = Workers(context());
  auto channel = Must(MakeChannel<at::Tensor>());
  const Tensors mine = {Full(1000, 1), Full(1000, 2), Full(1000, 3)};
  Must(channel.sender.Send(mine[2]));
  const auto negate = [](at::Tensor argument, Labelled field,
                         Receiver<at::Tensor> messages) {
    static at::Tensor& kept = *new at::Tensor(Full(1000, 4));
    if (!argument.defined()) return kept.cpu();
    TORCH_CHECK(argument.device() == kCuda);
    argument.neg_();
    field.tensor.neg_();
    Must(messages.Receive(kPatience)).neg_();
    return kept;
  };
  const at::Tensor result = Must(
      pool.Submit(negate, mine[0], Labelled{"a", mine[1]}, channel.receiver)
          .Get(kPatience));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Value(mine[i].neg()), i + 1);

  EXPECT_EQ(result.device(), kCuda);
  result.add_(10);
  Finish();
  EXPECT_EQ(
      Value(Must(pool.Submit(negate, at::Tensor(), Labelled(), channel.receiver)
                     .Get(kPatience))),
      14);
}

GPU_TEST_P(TorchGpuTest, AResultOutlastsTheChildThatReturnedIt) {
  const at::Tensor result =
      Must(Must(Launch(context(), &Full, 1000, 7)).Join(kPatience));
  EXPECT_EQ(Value(result), 7);
}

GPU_TEST_P(TorchGpuTest, ViewsAndTypesComeBackAsTheyWere) {
  auto pool = Workers(context());
  const auto on_gpu = [](const at::Tensor& host) { return host.to(kCuda); };
  const Tensors sent = {
      on_gpu(Ramp({})),
      on_gpu(Ramp({3, 0, 2})),
      on_gpu(Ramp({30, 40})).t(),
      on_gpu(Ramp({5, 6})).slice(1, 1, 6, 2),
      on_gpu(Ramp({3, 1})).expand({2, 3, 4}),
      on_gpu(Ramp({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast)),
      on_gpu(at::complex(Ramp({2, 3}), Ramp({2, 3}) + 1)).t(),
      on_gpu(Ramp({2, 3}).to(at::kBFloat16)),
      on_gpu(Ramp({2, 3})).requires_grad_()};
  const auto echo = [](Tensors tensors) {
    Tensors copies;
    for (const at::Tensor& each : tensors) {
      copies.push_back(each.detach().cpu());
    }
    return std::pair(tensors, copies);
  };
  const auto [back, seen] = Must(pool.Submit(echo, sent).Get(kPatience));
  ASSERT_EQ(back.size(), sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_TRUE(seen[i].equal(sent[i].detach().cpu()));
    EXPECT_EQ(back[i].device(), kCuda);
    EXPECT_EQ(back[i].sizes(), sent[i].sizes());
    EXPECT_EQ(back[i].requires_grad(), sent[i].requires_grad());
    if (sent[i].numel() == 0) continue;
    EXPECT_EQ(back[i].data_ptr(), sent[i].data_ptr());
    EXPECT_EQ(back[i].strides(), sent[i].strides());
  }
  EXPECT_TRUE(Fails(pool.Submit(echo, Tensors{sent[6].conj()}).Get(kPatience),
                    StatusCode::kUnimplemented, "resolve_conj()"));
}

GPU_TEST_P(TorchGpuTest, ATensorArrivesAfterTheWorkOnItsStream) {
  auto pool = Workers(context());
  const at::Tensor tensor = Full(1000, 0);
  // The worker's start and the first mapping would outlast the pause.
  ASSERT_EQ(Must(pool.Submit(&Value, tensor).Get(kPatience)), 0);
  SetBytesSlowly(tensor, 1, nullptr);
  EXPECT_EQ(Must(pool.Submit(&Value, tensor).Get(kPatience)), kOnes);

  const c10::StreamGuard guard(SideStream());
  void* side = guard.current_stream().native_handle();
  SetBytesSlowly(tensor, 2, side);
  EXPECT_EQ(Must(pool.Submit(&Value, tensor).Get(kPatience)), 2 * kOnes);

  const cuda::StreamScope scope(Must(cuda::Stream::Create(0)));
  SetBytesSlowly(tensor, 3, side);
  EXPECT_EQ(Must(pool.Submit(&Value, tensor).Get(kPatience)), 3 * kOnes);
}

GPU_TEST_P(TorchGpuTest, LibtorchDoesNotReuseABlockThatIsLent) {
  auto pool = Workers(context());
  const auto keep = [](at::Tensor tensor) {
    static Tensors& kept = *new Tensors();
    kept.push_back(std::move(tensor));
    std::vector<int32_t> values;
    for (const at::Tensor& each : kept) values.push_back(Value(each));
    return std::pair(values, kept.front());
  };
  // Holding a tensor that came back must not stand for holding its neighbours.
  at::Tensor back;
  std::vector<int32_t> expected;
  for (int32_t value = 0; value < 4; ++value) {
    std::vector<int32_t> values;
    std::tie(values, back) =
        Must(pool.Submit(keep, Full(1000, value)).Get(kPatience));
    expected.push_back(value);
    EXPECT_EQ(values, expected);
    ReleaseAllIdleMemory();
  }
}

GPU_TEST_P(TorchGpuTest, LibtorchGetsItsMemoryBackFromAWorker) {
  auto pool = Workers(context());
  at::Tensor tensor = Full(1000, 1);
  const auto storage = tensor.storage().getWeakStorageImpl();
  EXPECT_EQ(Must(pool.Submit(&Value, std::exchange(tensor, {})).Get(kPatience)),
            1);
  EXPECT_TRUE(Eventually([&] { return storage.expired(); }));
}

GPU_TEST(TorchGpuViewTest, BothWaysAreTheSameMemoryAndKeepItAlive) {
  Tensor ours = Filled(1000, 5);
  at::Tensor theirs = Must(ToTorch(ours));
  EXPECT_EQ(theirs.device(), kCuda);
  EXPECT_EQ(theirs.data_ptr(), ours.raw_data());
  ours = Tensor();
  const Tensor next = Filled(1000, 6);
  EXPECT_EQ(Value(theirs), 5);

  theirs = Full(1000, 7);
  const void* address = theirs.data_ptr();
  ours = Must(FromTorch(std::exchange(theirs, {})));
  theirs = Full(1000, 8);
  EXPECT_EQ(ours.device(), kGpu);
  EXPECT_EQ(ours.raw_data(), address);
  EXPECT_EQ(Must(ValueOf(ours)), 7);

  const at::Tensor stored =
      Must(Deserialize<at::Tensor>(Must(Serialize(theirs))));
  EXPECT_TRUE(stored.is_cpu());
  EXPECT_EQ(Value(stored), 8);
}

GPU_TEST(TorchGpuViewTest, EachSideWaitsForTheOthersStream) {
  const Tensor ours = Filled(1000, 0);
  const at::Tensor theirs = Full(1000, 0);
  const c10::StreamGuard guard(SideStream());
  FillSlowly(ours, 1);
  EXPECT_EQ(Value(Must(ToTorch(ours))), 1);
  SetBytesSlowly(theirs, 2, guard.current_stream().native_handle());
  EXPECT_EQ(Must(ValueOf(Must(FromTorch(theirs)))), 2 * kOnes);
}

GPU_TEST(TorchGpuViewTest, NeitherSideReusesMemoryUnderTheOthersWork) {
  Filled(4, 0);  // Loading the kernel would wait for the work below.
  const c10::StreamGuard guard(SideStream());
  FillSlowly(Must(FromTorch(Full(1000, 0))), 1);
  const at::Tensor theirs = Full(1000, 2);
  Finish();
  EXPECT_EQ(Value(theirs), 2);

  // These fill a segment, so the second has no other place that is free.
  constexpr int64_t kCount = kMiB;
  SetBytesSlowly(Must(ToTorch(Filled(kCount, 0))), 3,
                 guard.current_stream().native_handle());
  Must(cuda::CurrentStream(0).Synchronize());
  const Tensor ours = Filled(kCount, 4);
  Finish();
  EXPECT_EQ(Must(ValueOf(ours)), 4);
}

// 603 tensors, of 75 MiB in all. `tied` is the second weight, and `half` is
// a view of that.
struct Net : torch::nn::Module {
  static constexpr int kLayers = 300;
  static constexpr int64_t kWidth = 256;
  static constexpr int64_t kBytes = kLayers * (kWidth + 1) * kWidth * 4;

  // With no `scale`, the weights are left unwritten.
  explicit Net(at::Device device, float scale = 0) {
    const auto make = [&](at::IntArrayRef shape, int value) {
      return scale == 0 ? at::empty(shape, device)
                        : at::full(shape, scale * value, device);
    };
    for (int i = 0; i < kLayers; ++i) {
      // Detached, since a view would keep its first memory through its base.
      weights.push_back(register_parameter(
          absl::StrCat("weight", i), make({kWidth, kWidth}, i).t().detach()));
      biases.push_back(
          register_buffer(absl::StrCat("bias", i), make({kWidth}, -i)));
    }
    tied = register_parameter("tied", weights[1]);
    half = register_buffer("half", weights[1].slice(0, kWidth / 2).detach());
    none = register_buffer("none", make({0}, 0));
  }

  // The number of layers whose weights are what `scale` makes.
  int CountRight(float scale) const {
    const c10::NoGradGuard no_grad;
    int right = 0;
    for (int i = 0; i < kLayers; ++i) {
      right += weights[i][0][kWidth - 1].item<float>() == scale * i &&
               biases[i][kWidth - 1].item<float>() == -scale * i;
    }
    return right;
  }

  Tensors weights, biases;
  at::Tensor tied, half, none;
};

using NetPtr = std::unique_ptr<Net>;

int Adopt(NetPtr& net, bool build_on_gpu, const TorchWeights& weights) {
  net = std::make_unique<Net>(build_on_gpu ? kCuda : at::Device(at::kCPU));
  Must(UseWeights(*net, weights));
  TORCH_CHECK(net->weights[0].device() == kCuda);
  return net->CountRight(1);
}

void LimitDescriptors() {
  const rlimit limit{1024, 1024};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

// Waits until the GPU's memory in use has grown by about so many Nets.
testing::AssertionResult HoldsCopies(int64_t free_before, int copies) {
  double held = 0;
  if (Eventually([&] {
        held = static_cast<double>(free_before - FreeBytes()) / Net::kBytes;
        return std::abs(held - copies) < 0.25;
      })) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << held << " copies, not " << copies;
}

GPU_TEST_P(TorchGpuTest, WorkersShareOneCopyOfHundredsOfFrozenWeights) {
  constexpr int kWorkers = 2;
  LimitDescriptors();
  auto pool = Must(LaunchPool(context(), {.workers = kWorkers, .gpus = {0}},
                              [] { return NetPtr(); }));
  // The first time, each process pays for its context and for libtorch's
  // kernel.
  const auto clear = [](NetPtr& net) {
    net.reset();
    at::full({2}, 1.0, kCuda)[0].item<float>();
    ReleaseAllIdleMemory();
  };
  NetPtr net;
  const auto clear_all = [&] {
    for (int i = 0; i < kWorkers; ++i) {
      Must(pool.Submit({.worker = i}, clear).Get(kPatience));
    }
    clear(net);
  };
  clear_all();
  const int64_t before = FreeBytes();

  net = std::make_unique<Net>(kCuda, 1);
  TorchWeights weights = Must(FreezeWeights(*net));
  EXPECT_EQ(weights.size(), 603);
  EXPECT_EQ(net->CountRight(1), Net::kLayers);
  for (int i = 0; i < kWorkers; ++i) {
    EXPECT_EQ(
        Must(
            pool.Submit({.worker = i}, &Adopt, i == 0, weights).Get(kPatience)),
        Net::kLayers);
  }
  EXPECT_TRUE(HoldsCopies(before, 1));

  weights.clear();
  clear_all();
  EXPECT_TRUE(HoldsCopies(before, 0));
}

GPU_TEST_P(TorchGpuTest, AWorkerUpdatesTheParentsSharedWeights) {
  auto pool = Workers(context());
  Net net(kCuda, 1);
  const TorchWeights weights = Must(ShareWeights(net));
  EXPECT_TRUE(net.weights[1].requires_grad());
  EXPECT_EQ(net.weights[1].stride(0), 1);
  EXPECT_EQ(net.tied.data_ptr(), net.weights[1].data_ptr());
  EXPECT_EQ(net.half.data_ptr(), net.tied.data_ptr<float>() + Net::kWidth / 2);
  const void* place = net.tied.data_ptr();
  Must(ShareWeights(net));
  EXPECT_EQ(net.tied.data_ptr(), place);

  const auto step = [](const TorchWeights& shared) {
    Net own(at::kCPU);
    Must(UseWeights(own, shared));
    const c10::NoGradGuard no_grad;
    for (at::Tensor& weight : own.weights) weight.mul_(3);
    for (at::Tensor& bias : own.biases) bias.mul_(3);
  };
  Must(pool.Submit(step, weights).Get(kPatience));
  EXPECT_EQ(net.CountRight(3), Net::kLayers);
}

GPU_TEST(TorchGpuViewTest, WeightsGoFromTheCpuToAGpuButNotBack) {
  Net net(at::kCPU, 1);
  const TorchWeights on_cpu = Must(FreezeWeights(net));
  EXPECT_TRUE(Fails(CopyWeightsToGpu(on_cpu, 99), StatusCode::kUnavailable));
  const TorchWeights on_gpu = Must(CopyWeightsToGpu(on_cpu, 0));
  EXPECT_EQ(on_gpu.at("tied").data_ptr(), on_gpu.at("weight1").data_ptr());
  Must(UseWeights(net, on_gpu));
  EXPECT_EQ(net.none.device(), kCuda);
  EXPECT_EQ(net.CountRight(1), Net::kLayers);
  EXPECT_TRUE(Fails(UseWeights(net, on_cpu), StatusCode::kInvalidArgument,
                    "on cpu, not Float[256] on cuda:0"));
}

// Sends a tensor that CUDA cannot lend, and returns the error after it has
// tried both of the cures.
absl::Status SendUnlendable(bool expandable, const Sender<at::Tensor>& out) {
  if (expandable) {
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }
  torch::nn::Module module;
  // Larger than one of an expandable segment's mappings.
  const at::Tensor tensor = module.register_buffer("tensor", Full(6 << 20, 6));
  absl::Status error = out.Send(tensor);
  Must(out.Send(Must(ToTorch(Must(Must(FromTorch(tensor)).Clone())))));
  Must(out.Send(Must(FreezeWeights(module)).at("tensor")));
  return error;
}

void ExpectTheCuresAreNamedAndWork(const Context& context, bool expandable) {
  auto channel = Must(MakeChannel<at::Tensor>());
  auto child =
      Must(Launch(context, &SendUnlendable, expandable, channel.sender));
  channel.sender.Close();
  for (int i = 0; i < 2; ++i) {
    const auto cured = channel.receiver.Receive(kPatience);
    ASSERT_TRUE(cured.ok()) << child.Join(kPatience);
    EXPECT_EQ(Value(*cured), 6);
  }
  const absl::Status error = child.Join(kPatience);
  for (const char* cure : {"ToTorch(FromTorch(t)->Clone())", "FreezeWeights"}) {
    EXPECT_TRUE(Fails(error, StatusCode::kFailedPrecondition, cure));
  }
}

GPU_TEST_P(TorchGpuTest, ExpandableSegmentsNameTheCure) {
  ExpectTheCuresAreNamedAndWork(context(), /*expandable=*/true);
}

GPU_TEST_P(TorchGpuTest, ATensorInOneMappingOfAnExpandableSegmentIsLent) {
  const auto make = [] {
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
    return Full(1000, 6);
  };
  const auto result = Must(Launch(context(), make)).Join(kPatience);
  if (!IsFake() && Fails(result, StatusCode::kFailedPrecondition, "handle")) {
    GTEST_SKIP() << "libtorch gives its segments no descriptors on this host";
  }
  EXPECT_EQ(Value(Must(result)), 6);
}

GPU_TEST(TorchGpuViewTest, CudaMallocAsyncNamesTheCure) {
  if (IsFake()) GTEST_SKIP() << "The fake has no cudaMallocAsync";
  // libtorch chooses its allocator as it loads.
  ExpectTheCuresAreNamedAndWork(
      {StartMethod::kSpawn,
       {.environment = {{"PYTORCH_CUDA_ALLOC_CONF",
                         "backend:cudaMallocAsync"}}}},
      /*expandable=*/false);
}

}  // namespace
}  // namespace tine::test
