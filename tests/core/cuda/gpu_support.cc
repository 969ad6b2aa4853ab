#include "tine/tests/core/cuda/gpu_support.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/time/clock.h"
#include "gtest/gtest-spi.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/core/cuda/test_kernels.h"

namespace tine::test {
namespace {

using internal::CudaStatus;
using internal::driver;

// Needs a current context.
CUfunction LoadKernel(const char* name) {
  static const CUlibrary library = [] {
    CUlibrary loaded = nullptr;
    Must(CudaStatus(driver().LibraryLoadData(&loaded, kTestKernels, nullptr,
                                             nullptr, 0, nullptr, nullptr, 0),
                    "load the test kernels"));
    return loaded;
  }();
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  Must(CudaStatus(driver().LibraryGetKernel(&kernel, library, name), name));
  Must(CudaStatus(driver().KernelGetFunction(&function, kernel), name));
  return function;
}

void LaunchKernel(const char* name, int device, CUstream stream,
                  void** parameters) {
  const internal::GpuScope scope(*Must(internal::OpenGpu(device)));
  Must(CudaStatus(driver().LaunchKernel(LoadKernel(name), 1, 1, 1, 256, 1, 1, 0,
                                        stream, parameters, nullptr),
                  name));
}

CUstream StreamOf(const Tensor& tensor) {
  return cuda::CurrentStream(tensor.device().index()).native();
}

void QueueFill(CUstream stream, const Tensor& tensor, int32_t value,
               uint64_t nanoseconds) {
  void* data = tensor.raw_data();
  uint64_t count = tensor.size();
  void* parameters[] = {static_cast<void*>(&data), &count, &value,
                        &nanoseconds};
  LaunchKernel("test_slow_fill", tensor.device().index(), stream, parameters);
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

int CallsByThisThread() { return CallsTo(""); }

void BeforeNextCall(const char* function, void (*hook)()) {
  reinterpret_cast<void (*)(const char*, void (*)())>(
      DriverSymbol("TineFakeCudaBefore"))(function, hook);
}

Tensor Filled(int64_t count, int32_t value) {
  Tensor tensor =
      Must(Tensor::Empty({count}, {.dtype = DType::kInt32, .device = kGpu}));
  Fill(tensor, value);
  return tensor;
}

Tensor UnwrittenForeign(int64_t count) {
  const internal::Gpu& gpu = *Must(internal::OpenGpu(0));
  const internal::GpuScope scope(gpu);
  CUdeviceptr base = 0;
  Must(CudaStatus(driver().MemAlloc(&base, count * sizeof(int32_t)),
                  "allocate"));
  void* data = internal::FromDevicePointer(base);
  const auto free = [&gpu, base](void*) {
    const internal::GpuScope scope(gpu);
    driver().MemFree(base);
  };
  return Must(Tensor::Wrap(data, {count},
                           {.dtype = DType::kInt32,
                            .owner = std::shared_ptr<void>(data, free),
                            .device = kGpu}));
}

Tensor FilledForeign(int64_t count, int32_t value) {
  Tensor tensor = UnwrittenForeign(count);
  Fill(tensor, value);
  return tensor;
}

Tensor Filled(Memory memory, int64_t count, int32_t value) {
  return memory == Memory::kOwn ? Filled(count, value)
                                : FilledForeign(count, value);
}

void FillSlowly(const Tensor& tensor, int32_t value) {
  FillSlowlyOn(StreamOf(tensor), tensor, value);
}

void FillSlowlyOn(CUstream stream, const Tensor& tensor, int32_t value) {
  QueueFill(stream, tensor, value, 50'000'000);
}

CUstream MakeSideStream() {
  const internal::GpuScope scope(*Must(internal::OpenGpu(0)));
  CUstream stream = nullptr;
  Must(CudaStatus(driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                  "make a stream"));
  return stream;
}

void Fill(const Tensor& tensor, int32_t value) {
  QueueFill(StreamOf(tensor), tensor, value, 0);
  Must(cuda::CurrentStream(tensor.device().index()).Synchronize());
}

void LoadKernels() {
  const internal::GpuScope scope(*Must(internal::OpenGpu(0)));
  LoadKernel("test_slow_fill");
  LoadKernel("test_trap");
}

void QueueTrap() {
  LaunchKernel("test_trap", 0, cuda::CurrentStream(0).native(), nullptr);
}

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

void* MapVirtualMemory(size_t reserved, int mappings,
                       CUmemAllocationHandleType exportable_as) {
  const internal::GpuScope scope(*Must(internal::OpenGpu(0)));
  CUdeviceptr base = 0;
  Must(CudaStatus(driver().MemAddressReserve(&base, reserved, 0, 0, 0),
                  "reserve addresses"));
  std::byte* const data = internal::FromDevicePointer(base);
  for (int64_t i = 0; i < mappings; ++i) {
    MapVirtualMemoryAt(data + i * 2 * kMiB, exportable_as);
  }
  return data;
}

void MapVirtualMemoryAt(void* address,
                        CUmemAllocationHandleType exportable_as) {
  constexpr size_t kSize = 2 * kMiB;
  const internal::Gpu& gpu = *Must(internal::OpenGpu(0));
  const internal::GpuScope scope(gpu);
  const auto check = [](CUresult result) { Must(CudaStatus(result, "map")); };
  CUmemAllocationProp properties = internal::ShareableMemoryOn(gpu);
  properties.requestedHandleTypes = exportable_as;
  const CUmemAccessDesc access{properties.location,
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUdeviceptr base = internal::ToDevicePointer(address);
  CUmemGenericAllocationHandle memory = 0;
  check(driver().MemCreate(&memory, kSize, &properties, 0));
  check(driver().MemMap(base, kSize, 0, memory, 0));
  check(driver().MemSetAccess(base, kSize, &access, 1));
  check(driver().MemRelease(memory));
}

int64_t FreeBytes() {
  const auto read = [] {
    return static_cast<int64_t>(Must(cuda::GetMemoryInfo(0)).free_bytes);
  };
  int64_t bytes = read();
  // A real driver frees a process's memory for a while after it has ended.
  const absl::Time give_up = absl::Now() + absl::Seconds(3);
  for (int same = 0; same < 5 && !IsFake() && absl::Now() < give_up;) {
    absl::SleepFor(absl::Milliseconds(20));
    const int64_t last = std::exchange(bytes, read());
    same = bytes == last ? same + 1 : 0;
  }
  return bytes;
}

int64_t FreeBytesAtRest() {
  Filled(1, 0);
  cuda::ReleaseIdleMemory();
  return FreeBytes();
}

bool MemoryComesBack(int64_t before) {
  return Eventually([&] {
    cuda::ReleaseIdleMemory();
    return FreeBytes() >= before - FreeBytesSlack();
  });
}

int64_t FreeBytesSlack() { return IsFake() ? 0 : 8 * kMiB; }

}  // namespace tine::test
