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

// int32 tensors on kGpu. The second wraps cuMemAlloc memory, and frees it.
Tensor Filled(int64_t count, int32_t value);
Tensor FilledForeign(int64_t count, int32_t value);
// Queues a kernel on the current stream that waits 50 ms and then fills.
void FillSlowly(const Tensor& tensor, int32_t value);
// Fills, and waits until that is done.
void Fill(const Tensor& tensor, int32_t value);
// Queues a kernel that fails, after which the process cannot use CUDA.
void QueueTrap();
// The value of every element; an error if they differ.
absl::StatusOr<int32_t> ValueOf(const Tensor& tensor);

// Of kGpu, over all processes.
int64_t FreeBytes();
// What a real driver's own allocations may move that by.
int64_t FreeBytesSlack();

}  // namespace tine::test

#endif  // TINE_TESTS_CORE_CUDA_GPU_SUPPORT_H_
