// The host's side of the kernels in tests/core/cuda/test_kernels.h.

#include <algorithm>
#include <cstdint>

#include "tine/tests/fake_cuda/fake_cuda.h"

namespace tine::fake_cuda {
namespace {

// It need not spin, as the real one does: work here is always late.
Work SlowFill(const Launch& launch) {
  auto* const to = launch.parameter<int32_t*>(0);
  const auto count = launch.parameter<uint64_t>(1);
  const auto value = launch.parameter<int32_t>(2);
  return [to, count, value, queued = FillEvenIfKilled(to, count, value)] {
    int32_t* values = Translate(to, count);
    if (values == nullptr) return CUDA_ERROR_ILLEGAL_ADDRESS;
    std::fill_n(values, count, value);
    return CUDA_SUCCESS;
  };
}

Work Trap(const Launch&) {
  return [] { return CUDA_ERROR_ASSERT; };
}

[[maybe_unused]] const bool kRegistered =
    RegisterKernel("test_slow_fill", &SlowFill) &&
    RegisterKernel("test_trap", &Trap);

}  // namespace
}  // namespace tine::fake_cuda
