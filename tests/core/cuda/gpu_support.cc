#include "tine/tests/core/cuda/gpu_support.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "gtest/gtest-spi.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/launcher/process/process.h"

namespace tine::test {
namespace {

using internal::CudaStatus;
using internal::driver;

// tests/fake_cuda/test_kernels.cc has the same two for the fake.
constexpr char kKernels[] = R"(
.version 7.0
.target sm_75
.address_size 64

.visible .entry test_slow_fill(.param .u64 to, .param .u64 count,
                               .param .u32 value, .param .u64 delay) {
  .reg .pred %done;
  .reg .u32 %fill, %thread;
  .reg .u64 %base, %size, %end, %now, %index, %address;
  ld.param.u64 %base, [to];
  ld.param.u64 %size, [count];
  ld.param.u32 %fill, [value];
  ld.param.u64 %end, [delay];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
SPIN:
  mov.u64 %now, %globaltimer;
  setp.ge.u64 %done, %now, %end;
  @!%done bra SPIN;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
NEXT:
  setp.ge.u64 %done, %index, %size;
  @%done ret;
  mad.lo.u64 %address, %index, 4, %base;
  st.u32 [%address], %fill;
  add.u64 %index, %index, 256;
  bra NEXT;
}

.visible .entry test_trap() {
  trap;
}
)";

void LaunchKernel(const char* name, int device, void** parameters) {
  const internal::Gpu& gpu = *Must(internal::OpenGpu(device));
  const internal::GpuScope scope(gpu);
  static const CUlibrary library = [] {
    CUlibrary loaded = nullptr;
    Must(CudaStatus(driver().LibraryLoadData(&loaded, kKernels, nullptr,
                                             nullptr, 0, nullptr, nullptr, 0),
                    "load the test kernels"));
    return loaded;
  }();
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  Must(CudaStatus(driver().LibraryGetKernel(&kernel, library, name), name));
  Must(CudaStatus(driver().KernelGetFunction(&function, kernel), name));
  Must(CudaStatus(driver().LaunchKernel(function, 1, 1, 1, 256, 1, 1, 0,
                                        gpu.stream(), parameters, nullptr),
                  name));
}

void QueueFill(const Tensor& tensor, int32_t value, uint64_t nanoseconds) {
  void* data = tensor.raw_data();
  uint64_t count = tensor.size();
  void* parameters[] = {static_cast<void*>(&data), &count, &value,
                        &nanoseconds};
  LaunchKernel("test_slow_fill", tensor.device().index(), parameters);
}

// Whether it is a skip, the file, the line and the message.
using Finding = std::tuple<bool, std::string, int, std::string>;

std::vector<Finding> Collect(absl::FunctionRef<void()> body) {
  testing::TestPartResultArray parts;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS,
        &parts);
    body();
  }
  std::vector<Finding> findings;
  for (int i = 0; i < parts.size(); ++i) {
    const testing::TestPartResult& part = parts.GetTestPartResult(i);
    if (part.passed()) continue;
    findings.emplace_back(part.skipped(),
                          part.file_name() ? part.file_name() : "",
                          part.line_number(), part.message());
  }
  return findings;
}

}  // namespace

void RunIsolated(absl::FunctionRef<void()> body) {
  if (const absl::StatusOr<int> count = cuda::DeviceCount(); !count.ok()) {
    // Bazel's runs are on the fake, where this would hide a broken setup.
    ASSERT_EQ(std::getenv("TINE_EXPECT_GPU"), nullptr) << count.status();
    GTEST_SKIP() << count.status();
  }
  auto child = LaunchClosure({.start_method = StartMethod::kFork},
                             [&] { return Collect(body); });
  ASSERT_OK(child);
  const auto findings = child->Join(3 * kPatience);
  ASSERT_OK(findings);
  for (const auto& [skipped, file, line, message] : *findings) {
    if (skipped) GTEST_SKIP() << message;
    ADD_FAILURE_AT(file.c_str(), line) << message;
  }
}

void* DriverSymbol(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return library == nullptr ? nullptr : dlsym(library, name);
}

bool IsFake() { return DriverSymbol("TineFakeCudaCalls") != nullptr; }

int CallsTo(const char* function) {
  return reinterpret_cast<int (*)(const char*)>(
      DriverSymbol("TineFakeCudaCalls"))(function);
}

Tensor Filled(int64_t count, int32_t value) {
  Tensor tensor =
      Must(Tensor::Empty({count}, {.dtype = DType::kInt32, .device = kGpu}));
  Fill(tensor, value);
  return tensor;
}

Tensor FilledForeign(int64_t count, int32_t value) {
  const internal::Gpu& gpu = *Must(internal::OpenGpu(0));
  const internal::GpuScope scope(gpu);
  CUdeviceptr base = 0;
  Must(CudaStatus(driver().MemAlloc(&base, count * sizeof value), "allocate"));
  void* data = internal::FromDevicePointer(base);
  const auto free = [&gpu, base](void*) {
    const internal::GpuScope scope(gpu);
    driver().MemFree(base);
  };
  Tensor tensor = Must(Tensor::Wrap(data, {count},
                                    {.dtype = DType::kInt32,
                                     .owner = std::shared_ptr<void>(data, free),
                                     .device = kGpu}));
  Fill(tensor, value);
  return tensor;
}

void FillSlowly(const Tensor& tensor, int32_t value) {
  QueueFill(tensor, value, 50'000'000);
}

void Fill(const Tensor& tensor, int32_t value) {
  QueueFill(tensor, value, 0);
  Must(cuda::CurrentStream(tensor.device().index()).Synchronize());
}

void QueueTrap() { LaunchKernel("test_trap", 0, nullptr); }

absl::StatusOr<int32_t> ValueOf(const Tensor& tensor) {
  const absl::StatusOr<Tensor> host = tensor.To(Device::Cpu());
  if (!host.ok()) return host.status();
  const absl::Span<const int32_t> values = Must(host->values<const int32_t>());
  // All are equal if the elements match themselves moved by one.
  if (std::memcmp(values.data(), values.data() + 1,
                  host->nbytes() - sizeof(int32_t)) != 0) {
    return absl::DataLossError("The elements differ");
  }
  return values[0];
}

int64_t FreeBytes() {
  return static_cast<int64_t>(Must(cuda::GetMemoryInfo(0)).free_bytes);
}

int64_t FreeBytesSlack() { return IsFake() ? 0 : 8 * kMiB; }

}  // namespace tine::test
