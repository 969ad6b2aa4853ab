// What the CUDA tests have in common. They run on the fake driver or a real
// one.
//
// A process cannot undo cuInit, so the test program itself never starts CUDA.
// Each test's body runs in a process of its own:
//
//   GPU_TEST(SharingTest, Arrives) { ... context() ... }

#ifndef TINE_TESTS_CORE_CUDA_GPU_SUPPORT_H_
#define TINE_TESTS_CORE_CUDA_GPU_SUPPORT_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/process/context.h"
#include "tine/tests/support/support.h"

namespace tine::test {

inline constexpr Device kGpu = Device::Cuda(0);
inline constexpr int64_t kMiB = 1 << 20;

// tine's own memory, or the user's, which goes by legacy IPC.
enum class Memory { kOwn, kForeign };

// Runs `body` in a forked child, and reports its failures and skips here. Skips
// if there is no GPU.
void RunIsolated(absl::FunctionRef<void()> body);

// `Suite` is a fixture. Use the second with a suite that has parameters.
#define GPU_TEST(Suite, Name) TINE_GPU_TEST_(TEST_F, Suite, Name)
#define GPU_TEST_P(Suite, Name) TINE_GPU_TEST_(TEST_P, Suite, Name)
#define TINE_GPU_TEST_(MACRO, Suite, Name)                             \
  struct Suite##Name##Body : Suite {                                   \
    void TestBody() override;                                          \
  };                                                                   \
  MACRO(Suite, Name) {                                                 \
    ::tine::test::RunIsolated([] { Suite##Name##Body().TestBody(); }); \
  }                                                                    \
  void Suite##Name##Body::TestBody()

// The value of a call that must succeed. Throws if it did not, which fails the
// test, or the child's Join.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// A driver function as another library would get it, without tine's table.
void* DriverSymbol(const char* name);
#define DRIVER(function) TINE_DRIVER_(function)
// Two steps, so that cuda.h's macros add the name's _v2.
#define TINE_DRIVER_(function) \
  reinterpret_cast<decltype(&(function))>(::tine::test::DriverSymbol(#function))

bool IsFake();
// Only on the fake: how often this process has called that driver function.
int CallsTo(const char* function);
// Only on the fake: how often the calling thread has called any.
int CallsByThisThread();
// Only on the fake: has the next call of that function run `hook` first.
void BeforeNextCall(const char* function, void (*hook)());

// int32 tensors on kGpu. A foreign one wraps cuMemAlloc memory, and frees it.
Tensor Filled(int64_t count, int32_t value);
Tensor FilledForeign(int64_t count, int32_t value);
Tensor UnwrittenForeign(int64_t count);
Tensor Filled(Memory memory, int64_t count, int32_t value);
// Queues a kernel on the current stream that waits 50 ms and then fills.
void FillSlowly(const Tensor& tensor, int32_t value);
// The same on a stream that tine is not told of.
void FillSlowlyOn(CUstream stream, const Tensor& tensor, int32_t value);
// A stream that the default one does not wait for, as PyTorch makes.
CUstream MakeSideStream();
// Fills, and waits until that is done.
void Fill(const Tensor& tensor, int32_t value);
// The driver loads a kernel at its first launch, and waits for all queued work
// to do so. This loads them now.
void LoadKernels();
// Queues a kernel that fails, after which the process cannot use CUDA.
void QueueTrap();
// The value of every element; an error if they differ.
absl::StatusOr<int32_t> ValueOf(const Tensor& tensor);

// Reserves `reserved` bytes of addresses with the virtual memory API, as
// another library would, and maps `mappings` allocations of 2 MiB at their
// start. They last as long as the process.
void* MapVirtualMemory(size_t reserved, int mappings,
                       CUmemAllocationHandleType exportable_as);
// Maps one more, at an address that is reserved.
void MapVirtualMemoryAt(void* address, CUmemAllocationHandleType exportable_as);

// Of kGpu, over all processes, once the reading has stopped changing.
int64_t FreeBytes();
// The same, after what a first use makes the driver allocate for good.
int64_t FreeBytesAtRest();
// Whether releasing idle memory brings FreeBytes back to `before` in time.
bool MemoryComesBack(int64_t before);
// What a real driver's own allocations may move that by.
int64_t FreeBytesSlack();

}  // namespace tine::test

#endif  // TINE_TESTS_CORE_CUDA_GPU_SUPPORT_H_
