// The SRU's CUDA kernels. They are found by name, and take one struct each.

#include <cuda_fp16.h>

#include "sru_gpu_threads.h"

namespace tine::internal::sru_gpu {
namespace {

template <typename Stored>
struct GpuMath {
  using Element = Stored;

  static __device__ float Widen(Element x) { return static_cast<float>(x); }
  static __device__ Element Narrow(float x) { return static_cast<Element>(x); }
  static __device__ float Add(float a, float b) { return a + b; }
  static __device__ float Sub(float a, float b) { return a - b; }
  static __device__ float MulAdd(float a, float b, float c) {
    return fmaf(a, b, c);
  }
  // These use the fast intrinsics, which are within about 1e-6, since each step
  // must wait for the result of the one before.
  static __device__ float Sigmoid(float x) {
    return __fdividef(1.0F, 1.0F + __expf(-x));
  }
  static __device__ float Tanh(float x) { return 2 * Sigmoid(2 * x) - 1; }
  static __device__ float Rsqrt(float x) { return rsqrtf(x); }
};

__device__ int64_t ThisThread() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

template <typename Element>
__device__ void NormalizeByWarp(const Normalization& job) {
  Normalize<GpuMath<Element>>(
      job, ThisThread() / kWarpThreads, threadIdx.x % kWarpThreads,
      kWarpThreads, [](float value) {
        for (int other = kWarpThreads / 2; other > 0; other /= 2) {
          value += __shfl_xor_sync(0xffffffffU, value, other);
        }
        return value;
      });
}

}  // namespace

extern "C" {

__global__ void __launch_bounds__(kBlockThreads)
    sru_recur4_float32(const Recurrence job) {
  Recur<GpuMath<float>, 4>(job, ThisThread());
}

__global__ void __launch_bounds__(kBlockThreads)
    sru_recur4_float16(const Recurrence job) {
  Recur<GpuMath<__half>, 4>(job, ThisThread());
}

__global__ void __launch_bounds__(kBlockThreads)
    sru_recur8_float32(const Recurrence job) {
  Recur<GpuMath<float>, 8>(job, ThisThread());
}

__global__ void __launch_bounds__(kBlockThreads)
    sru_recur8_float16(const Recurrence job) {
  Recur<GpuMath<__half>, 8>(job, ThisThread());
}

__global__ void __launch_bounds__(kBlockThreads)
    sru_normalize_float32(const Normalization job) {
  NormalizeByWarp<float>(job);
}

__global__ void __launch_bounds__(kBlockThreads)
    sru_normalize_float16(const Normalization job) {
  NormalizeByWarp<__half>(job);
}

}  // extern "C"

}  // namespace tine::internal::sru_gpu
