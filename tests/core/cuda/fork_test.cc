// CUDA and the three start methods, and pools of GPU workers.

#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "tine/tests/core/cuda/gpu_support.h"
#include "tine/tine.h"

namespace tine::test {
namespace {

using absl::StatusCode;

class ForkTest : public testing::Test {};
TINE_TEST_SUITE(GpuPoolTest);
TINE_TEST_SUITE(GpuPoolTrapTest);

const Context kFork{.start_method = StartMethod::kFork};

Context ForGpu(StartMethod method) { return {method, {.uses_cuda = true}}; }

absl::StatusOr<int32_t> UseGpu() {
  const absl::StatusOr<Tensor> tensor =
      Tensor::FromValues<int32_t>({2}, {7, 7}, {.device = kGpu});
  return tensor.ok() ? ValueOf(*tensor) : tensor.status();
}

void StartCudaAsAnotherLibraryWould() {
  ASSERT_EQ(DRIVER(cuInit)(0), CUDA_SUCCESS);
}

bool DriverIsLoaded() {
  return dl_iterate_phdr(
             [](dl_phdr_info* module, size_t, void*) -> int {
               return std::string_view(module->dlpi_name).find("libcuda.so") !=
                      std::string_view::npos;
             },
             nullptr) != 0;
}

template <typename T>
void ExpectNamesBothRemedies(const T& result) {
  EXPECT_TRUE(
      Fails(result, StatusCode::kFailedPrecondition, "by spawn or forkserver"));
}

GPU_TEST(ForkTest, CountingDevicesLeavesCudaToForkedChildren) {
  EXPECT_GE(Must(cuda::DeviceCount()), 1);
  EXPECT_EQ(Must(cuda::CurrentDevice()), 0);
  cuda::ReleaseIdleMemory();
  EXPECT_FALSE(cuda::IsInitialized());
  EXPECT_FALSE(DriverIsLoaded());
  EXPECT_EQ(Must(Must(Launch(ForGpu(StartMethod::kFork), &UseGpu)).Join()), 7);
  EXPECT_FALSE(cuda::IsInitialized());
  EXPECT_THAT(ChildrenOf(getpid()), testing::IsEmpty());
}

GPU_TEST(ForkTest, LoadingTheDriverIsNotStartingIt) {
  ASSERT_NE(DriverSymbol("cuInit"), nullptr);
  EXPECT_FALSE(cuda::IsInitialized());
  EXPECT_EQ(Must(Must(Launch(ForGpu(StartMethod::kFork), &UseGpu)).Join()), 7);
}

GPU_TEST(ForkTest, RefusesAForkAfterAnotherLibraryStartedCuda) {
  StartCudaAsAnotherLibraryWould();
  ExpectNamesBothRemedies(Launch(ForGpu(StartMethod::kFork), &UseGpu));
  ExpectNamesBothRemedies(LaunchPool(kFork, {.gpus = {0}}));
  ExpectNamesBothRemedies(LaunchForkServer(ForGpu(StartMethod::kFork)));
  EXPECT_TRUE(cuda::IsInitialized());
  for (const auto method : {StartMethod::kSpawn, StartMethod::kForkServer}) {
    EXPECT_EQ(Must(Must(Launch(ForGpu(method), &UseGpu)).Join()), 7);
  }
  // A command executes afresh.
  EXPECT_OK(Must(LaunchCommand(ForGpu(StartMethod::kFork), {"true"})).Join());
}

GPU_TEST(ForkTest, RefusesAForkWithAGpuTensor) {
  const Tensor tensor = Filled(4, 1);
  ExpectNamesBothRemedies(Launch(kFork, &ValueOf, tensor));
  ExpectNamesBothRemedies(LaunchForkServer(kFork, &ValueOf, tensor));
  ExpectNamesBothRemedies(LaunchPool(kFork, {.workers = 1}, &ValueOf, tensor));
}

std::vector<absl::Status> TryEveryEntry() {
  const Tensor host = Must(Tensor::Zeros({4}));
  return {cuda::DeviceCount().status(),
          cuda::CurrentDevice().status(),
          cuda::SetCurrentDevice(0),
          cuda::Synchronize(0),
          cuda::GetMemoryInfo(0).status(),
          cuda::WaitForBorrowers(),
          cuda::Stream::Create(0).status(),
          cuda::CloneForIpc(host, 0).status(),
          cuda::OpenIpcHandle({}, {1}).status(),
          host.To(kGpu).status(),
          host.Pin().status(),
          Tensor::Wrap(host.raw_data(), {4}, {.device = kGpu}).status()};
}

GPU_TEST(ForkTest, EveryEntryInABadForkGivesTheSameError) {
  StartCudaAsAnotherLibraryWould();
  const auto statuses = Must(Must(Launch(kFork, &TryEveryEntry)).Join());
  ExpectNamesBothRemedies(statuses[0]);
  EXPECT_THAT(statuses, testing::Each(statuses[0]));
}

GPU_TEST(ForkTest, InheritedGpuTensorsAreInertAndHarmless) {
  Tensor tensor = Filled(4, 5);
  const Tensor pinned = Must(Tensor::FromValues<int32_t>(
      {2}, {3, 3}, {.shared = true, .pinned = true}));
  auto child = Must(LaunchClosure(kFork, [&] {
    const absl::Status read = ValueOf(tensor).status();
    tensor = Tensor();
    return std::tuple(read, pinned.is_pinned(), Must(ValueOf(pinned)));
  }));
  const auto [read, still_pinned, value] = Must(child.Join());
  ExpectNamesBothRemedies(read);
  EXPECT_FALSE(still_pinned);
  EXPECT_EQ(value, 3);
  EXPECT_EQ(Must(ValueOf(tensor)), 5);
}

GPU_TEST(ForkTest, AForkThatTineDidNotMakeGetsTheSameError) {
  StartCudaAsAnotherLibraryWould();
  const pid_t pid = fork();
  if (pid == 0) {
    _exit(absl::IsFailedPrecondition(cuda::DeviceCount().status()) &&
                  absl::IsFailedPrecondition(UseGpu().status())
              ? 0
              : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(pid, &status, 0), pid);
  EXPECT_EQ(status, 0);
}

GPU_TEST(ForkTest, ChildrenOnTheCpuRunSilently) {
  ASSERT_OK(UseGpu());
  auto child =
      Must(Launch({StartMethod::kFork, {.standard_error = Stdio::Capture()}},
                  [] { return 3; }));
  EXPECT_EQ(Must(child.Join()), 3);
  EXPECT_EQ(child.captured_error().text, "");
  auto pool = Must(LaunchPool(kFork, {.workers = 1}));
  EXPECT_EQ(Must(pool.Submit([] { return 4; }).Get()), 4);
  ExpectNamesBothRemedies(pool.Submit(&UseGpu).Get());
}

GPU_TEST(ForkTest, AForkServerRefusesAPreloadThatStartsCuda) {
  EXPECT_TRUE(
      Fails(LaunchForkServer({.start_method = StartMethod::kSpawn}, &UseGpu),
            StatusCode::kFailedPrecondition, "CUDA has started"));
}

GPU_TEST(ForkTest, SaysSoWhenNoGpuIsVisible) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_TRUE(Fails(cuda::DeviceCount(), StatusCode::kUnavailable, "No GPU"));
  EXPECT_TRUE(Fails(UseGpu(), StatusCode::kUnavailable, "No GPU"));
  const Tensor host = Must(Tensor::Zeros({4}, {.pinned = true}));
  EXPECT_EQ(Must(host.Pin()).raw_data(), host.raw_data());
  EXPECT_FALSE(host.is_pinned());
  EXPECT_FALSE(cuda::IsInitialized());
}

// As tine has it, and as the driver does.
std::pair<int, int> CurrentDevices() {
  CUdevice device = -1;
  DRIVER(cuCtxGetDevice)(&device);
  return {Must(cuda::CurrentDevice()), device};
}

GPU_TEST_P(GpuPoolTest, EachWorkerHasItsGpuCurrent) {
  const int last = Must(cuda::DeviceCount()) - 1;
  auto pool = Must(LaunchPool(context(), {.workers = 3, .gpus = {last, 0}}));
  for (int worker = 0; worker < 3; ++worker) {
    const int gpu = worker == 1 ? 0 : last;
    EXPECT_EQ(Must(pool.Submit({.worker = worker}, &CurrentDevices).Get()),
              std::pair(gpu, gpu));
  }
}

GPU_TEST_P(GpuPoolTest, AGpuThatIsNotThereFailsTheStart) {
  auto pool = Must(LaunchPool(context(), {.gpus = {99}}));
  EXPECT_TRUE(Fails(pool.WaitUntilReady(kPatience), StatusCode::kUnavailable,
                    "There is no cuda:99"));
}

absl::StatusOr<pid_t> TrapOnThree(int task) {
  if (const auto used = UseGpu(); !used.ok()) return used.status();
  if (task == 3) QueueTrap();  // And returns as if all were well.
  return getpid();
}

GPU_TEST_P(GpuPoolTrapTest, AFailedKernelFailsOnlyItsTask) {
  auto pool = Must(LaunchPool(context(), {.gpus = {0}, .retries = 2}));
  std::vector<Future<pid_t>> futures;
  futures.reserve(20);
  for (int task = 0; task < 20; ++task) {
    futures.push_back(pool.Submit(&TrapOnThree, task));
  }
  std::set<pid_t> before;
  std::set<pid_t> after;
  for (int task = 0; task < 20; ++task) {
    if (task == 3) {
      EXPECT_TRUE(
          Fails(futures[task].Get(), StatusCode::kInternal, "A kernel failed"));
    } else {
      (task < 3 ? before : after).insert(Must(futures[task].Get()));
    }
  }
  EXPECT_EQ(before.size(), 1);
  EXPECT_EQ(after.size(), 1);
  EXPECT_NE(before, after);
  EXPECT_EQ(pool.counters().workers_started, 2);
  EXPECT_EQ(pool.counters().retried, 0);
}

GPU_TEST_P(GpuPoolTrapTest, AFailedKernelFailsItsProcess) {
  EXPECT_TRUE(Fails(Must(Launch(context(), &TrapOnThree, 3)).Join(),
                    StatusCode::kInternal, "A kernel failed"));
}

GPU_TEST_P(GpuPoolTest, ReplacementsUseCudaAfterTheParentHas) {
  auto pool =
      Must(LaunchPool(context(), {.max_tasks_per_worker = 1, .gpus = {0}}));
  const Tensor tensor = Filled(4, 9);
  for (int task = 0; task < 3; ++task) {
    EXPECT_EQ(Must(pool.Submit(&ValueOf, tensor).Get()), 9);
  }
}

}  // namespace
}  // namespace tine::test
