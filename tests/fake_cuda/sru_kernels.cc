// The host build of kernels/internal/sru_kernels.cu: the same code for each
// thread, run for exactly the threads that a launch asks for.

#include <cmath>
#include <cstdint>

#include "tine/kernels/internal/sru_gpu_threads.h"
#include "tine/tests/fake_cuda/fake_cuda.h"
#include "tine/tests/fake_cuda/half.h"

namespace tine::fake_cuda {
namespace {

namespace sru_gpu = internal::sru_gpu;

template <typename Stored>
struct HostMath {
  using Element = Stored;

  static float Widen(Element x) { return static_cast<float>(x); }
  static Element Narrow(float x) { return static_cast<Element>(x); }
  static float Add(float a, float b) { return a + b; }
  static float Sub(float a, float b) { return a - b; }
  static float MulAdd(float a, float b, float c) { return a * b + c; }
  static float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
  static float Tanh(float x) { return 2 * Sigmoid(2 * x) - 1; }
  static float Rsqrt(float x) { return 1 / std::sqrt(x); }
};

// 0 for a shape that the real kernels would misread or refuse.
int64_t ThreadsOf(const Launch& launch) {
  const bool flat =
      launch.grid[1] * launch.grid[2] * launch.block[1] * launch.block[2] == 1;
  const bool fits = launch.block[0] <= sru_gpu::kBlockThreads &&
                    launch.block[0] % sru_gpu::kWarpThreads == 0;
  return flat && fits ? int64_t{launch.grid[0]} * launch.block[0] : 0;
}

// Makes it a host pointer, if all `count` elements are there.
template <typename Element, typename Pointee>
bool Reach(Pointee*& pointer, int64_t count) {
  pointer = static_cast<Pointee*>(Translate(
      reinterpret_cast<CUdeviceptr>(pointer), count * sizeof(Element)));
  return pointer != nullptr;
}

template <typename Element, int kStepsAhead>
Work Recur(const Launch& launch) {
  return [job = launch.parameter<sru_gpu::Recurrence>(0),
          threads = ThreadsOf(launch)]() mutable {
    const int64_t size = job.steps * job.batch * job.width;
    if (!Reach<Element>(job.products, size * job.products_per_unit) ||
        (job.residual != nullptr && !Reach<Element>(job.residual, size)) ||
        (job.lengths != nullptr && !Reach<int64_t>(job.lengths, job.batch)) ||
        !Reach<Element>(job.weight_c, 2 * job.width) ||
        !Reach<Element>(job.bias, 2 * job.width) ||
        !Reach<Element>(job.scale_x, 1) ||
        !Reach<Element>(job.state, job.batch * job.width) ||
        !Reach<Element>(job.output, size)) {
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    for (int64_t thread = 0; thread < threads; ++thread) {
      sru_gpu::Recur<HostMath<Element>, kStepsAhead>(job, thread);
    }
    return CUDA_SUCCESS;
  };
}

// One lane stands for each warp.
template <typename Element>
Work Normalize(const Launch& launch) {
  return [job = launch.parameter<sru_gpu::Normalization>(0),
          warps = ThreadsOf(launch) / sru_gpu::kWarpThreads]() mutable {
    if (!Reach<Element>(job.input, job.rows * job.width) ||
        !Reach<Element>(job.output, job.rows * job.width) ||
        !Reach<Element>(job.weight, job.width) ||
        !Reach<Element>(job.bias, job.width)) {
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    for (int64_t warp = 0; warp < warps; ++warp) {
      sru_gpu::Normalize<HostMath<Element>>(job, warp, 0, 1,
                                            [](float sum) { return sum; });
    }
    return CUDA_SUCCESS;
  };
}

[[maybe_unused]] const bool kRegistered =
    RegisterKernel("sru_recur4_float32", &Recur<float, 4>) &&
    RegisterKernel("sru_recur4_float16", &Recur<Half, 4>) &&
    RegisterKernel("sru_recur8_float32", &Recur<float, 8>) &&
    RegisterKernel("sru_recur8_float16", &Recur<Half, 8>) &&
    RegisterKernel("sru_normalize_float32", &Normalize<float>) &&
    RegisterKernel("sru_normalize_float16", &Normalize<Half>);

}  // namespace
}  // namespace tine::fake_cuda
