// What each GPU thread of the SRU's kernels does. nvcc compiles it for the GPU,
// and the tests compile it for the host, so it includes no CUDA header.
//
// `Math` has the functions on floats that sru_cell.inc needs. It also has
// Rsqrt, the stored type Element, and Widen and Narrow to convert between
// Element and float.

#ifndef TINE_KERNELS_INTERNAL_SRU_GPU_THREADS_H_
#define TINE_KERNELS_INTERNAL_SRU_GPU_THREADS_H_

#include <cstdint>

#ifdef __CUDACC__
#define TINE_SRU_INLINE __device__ __forceinline__
#define TINE_SRU_UNROLL _Pragma("unroll")
#else
#define TINE_SRU_INLINE inline
#define TINE_SRU_UNROLL
#endif

namespace tine::internal::sru_gpu {

#include "sru_cell.inc"

inline constexpr int kBlockThreads = 128;
inline constexpr int kWarpThreads = 32;

// One layer's recurrence. A thread takes one column of one sequence, so that a
// warp reads and writes neighbouring elements.
struct Recurrence {
  // [steps, batch, width, products_per_unit]: candidate, forget, reset and, if
  // 4, the skip term.
  const void* products;
  // [steps, batch, width], which times scale_x is the skip term; or null.
  const void* residual;
  const void* weight_c;    // [2, width]
  const void* bias;        // [2, width]
  const void* scale_x;     // [1]
  const int64_t* lengths;  // [batch], or null if there is no padding.
  void* state;             // [batch, width]
  void* output;            // [steps, batch, width]
  int64_t steps;
  int64_t batch;
  int64_t width;
  // Columns from this one on run from the last step to the first.
  int64_t first_backward;
  int32_t products_per_unit;
  int32_t use_tanh;
};

// PyTorch's LayerNorm with its default epsilon. A warp takes one row.
struct Normalization {
  const void* input;  // [rows, width]
  const void* weight;
  const void* bias;
  void* output;  // May be `input`.
  int64_t rows;
  int64_t width;
};

// A step's loads do not depend on the state that the step before it computes.
// So kStepsAhead steps are loaded while the ones before them are computed. More
// steps hide more of the memory's latency, but take more registers, which
// leaves room for fewer threads. There are kernels for 4 and for 8, which the
// GPU benchmark times; the SRU runs this one.
inline constexpr int kDefaultStepsAhead = 8;

// The loaded inputs of kStepsAhead steps. They keep their stored type, since
// converting a value would wait for its load to finish.
template <typename Element, int kStepsAhead>
struct StepInputs {
  Element candidate[kStepsAhead];
  Element forget[kStepsAhead];
  Element reset[kStepsAhead];
  Element skip[kStepsAhead];
};

template <typename Math, int kStepsAhead>
TINE_SRU_INLINE void Recur(const Recurrence& job, int64_t thread) {
  using Element = typename Math::Element;
  using Inputs = StepInputs<Element, kStepsAhead>;
  const int64_t threads = job.batch * job.width;
  if (thread >= threads) return;
  const auto* __restrict__ products = static_cast<const Element*>(job.products);
  const auto* __restrict__ residual = static_cast<const Element*>(job.residual);
  auto* __restrict__ output = static_cast<Element*>(job.output);
  const auto read = [](const void* values, int64_t index) {
    return Math::Widen(static_cast<const Element*>(values)[index]);
  };

  const int64_t column = thread % job.width;
  const float forget_weight = read(job.weight_c, column);
  const float reset_weight = read(job.weight_c, job.width + column);
  const float forget_bias = read(job.bias, column);
  const float reset_bias = read(job.bias, job.width + column);
  const float skip_scale = residual != nullptr ? read(job.scale_x, 0) : 1.0F;
  const int64_t length =
      job.lengths != nullptr ? job.lengths[thread / job.width] : job.steps;
  const bool backward = column >= job.first_backward;
  const int64_t start = thread + (backward ? (length - 1) * threads : 0);
  const int64_t stride = backward ? -threads : threads;

  const auto load = [&](int64_t first) {
    Inputs inputs = {};
    TINE_SRU_UNROLL
    for (int i = 0; i < kStepsAhead; ++i) {
      if (first + i >= length) continue;
      const int64_t at = start + (first + i) * stride;
      const Element* unit = products + at * job.products_per_unit;
      inputs.candidate[i] = unit[0];
      inputs.forget[i] = unit[1];
      inputs.reset[i] = unit[2];
      if (residual != nullptr || job.products_per_unit == 4) {
        inputs.skip[i] = *(residual != nullptr ? residual + at : unit + 3);
      }
    }
    return inputs;
  };

  float state = read(job.state, thread);
  Inputs next = load(0);
  for (int64_t first = 0; first < length; first += kStepsAhead) {
    const Inputs now = next;
    next = load(first + kStepsAhead);
    TINE_SRU_UNROLL
    for (int i = 0; i < kStepsAhead; ++i) {
      if (first + i >= length) continue;
      const float forget = SruGate<Math>(Math::Widen(now.forget[i]), state,
                                         forget_weight, forget_bias);
      const float reset = SruGate<Math>(Math::Widen(now.reset[i]), state,
                                        reset_weight, reset_bias);
      state = SruNextState<Math>(state, Math::Widen(now.candidate[i]), forget);
      output[start + (first + i) * stride] = Math::Narrow(
          SruOutput<Math>(state, Math::Widen(now.skip[i]) * skip_scale, reset,
                          job.use_tanh != 0));
    }
  }
  static_cast<Element*>(job.state)[thread] = Math::Narrow(state);
  for (int64_t step = length; step < job.steps; ++step) {
    output[step * threads + thread] = Math::Narrow(0.0F);
  }
}

// Normalizes one row. `lanes` threads share it, and `sum` adds a value over all
// of them.
template <typename Math, typename Sum>
TINE_SRU_INLINE void Normalize(const Normalization& job, int64_t row, int lane,
                               int lanes, Sum sum) {
  using Element = typename Math::Element;
  constexpr float kEpsilon = 1e-5F;
  if (row >= job.rows) return;
  const Element* input =
      static_cast<const Element*>(job.input) + row * job.width;
  Element* output = static_cast<Element*>(job.output) + row * job.width;
  const auto* weight = static_cast<const Element*>(job.weight);
  const auto* bias = static_cast<const Element*>(job.bias);
  const auto count = static_cast<float>(job.width);

  float total = 0;
  for (int64_t i = lane; i < job.width; i += lanes) {
    total += Math::Widen(input[i]);
  }
  const float mean = sum(total) / count;
  float squares = 0;
  for (int64_t i = lane; i < job.width; i += lanes) {
    const float centered = Math::Widen(input[i]) - mean;
    squares = Math::MulAdd(centered, centered, squares);
  }
  const float scale = Math::Rsqrt(sum(squares) / count + kEpsilon);
  for (int64_t i = lane; i < job.width; i += lanes) {
    output[i] = Math::Narrow(
        Math::MulAdd((Math::Widen(input[i]) - mean) * scale,
                     Math::Widen(weight[i]), Math::Widen(bias[i])));
  }
}

}  // namespace tine::internal::sru_gpu

#endif  // TINE_KERNELS_INTERNAL_SRU_GPU_THREADS_H_
