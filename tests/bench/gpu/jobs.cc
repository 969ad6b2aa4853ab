// The parts of the GPU benchmark that need no libtorch. Prints lines of
// "NAME VALUE" for report.awk. With --small the sizes suit the fake driver.

#include <cstdint>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tine/kernels/internal/sru_gpu.h"
#include "tine/tests/bench/gpu/handovers.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

constexpr Device kGpu = Device::Cuda(0);

struct OwnTensors {
  using Tensor = tine::Tensor;

  static Tensor Empty(int64_t count) {
    return Must(
        Tensor::Empty({count}, {.dtype = DType::kInt32, .device = kGpu}));
  }
  static Tensor Last(const Tensor& tensor) {
    return Must(tensor.Slice(0, tensor.size() - 1, tensor.size()));
  }
  static void WriteLast(const Tensor& tensor, int32_t value) {
    Must(
        Last(tensor).CopyFrom(Must(Tensor::FromValues<int32_t>({1}, {value}))));
    Must(cuda::Synchronize(kGpu.index()));
  }
  static int32_t ReadLast(const Tensor& tensor) {
    return Must(Last(tensor).ToVector<int32_t>())[0];
  }
  static void ReleaseIdleMemory() { cuda::ReleaseIdleMemory(); }
};

// `queue` reads and writes `bytes` in all.
double GigabytesPerSecond(size_t bytes, absl::FunctionRef<void()> queue) {
  constexpr int kLaunches = 20;
  std::vector<double> microseconds(5);
  for (double& time : microseconds) {
    const double start = NowInMicroseconds();
    for (int i = 0; i < kLaunches; ++i) queue();
    Must(cuda::Synchronize(kGpu.index()));
    time = NowInMicroseconds() - start;
  }
  return static_cast<double>(bytes) * kLaunches / Median(microseconds) / 1e3;
}

// At full size, both move several times what a GPU's cache holds.
void TimeRecurrence(DType dtype, bool small) {
  const int64_t steps = small ? 4 : 256;
  const int64_t batch = small ? 2 : 256;
  const int64_t width = small ? 64 : 1024;
  const auto zeros = [&](Dims shape) {
    return Must(Tensor::Zeros(shape, {.dtype = dtype, .device = kGpu}));
  };
  const SruLayer layer{.weight_c = zeros({2 * width}),
                       .bias = zeros({2 * width}),
                       .scale_x = zeros({1})};
  const internal::SruGpuBatch sequences{.input = zeros({steps, batch, width}),
                                        .lengths = {},
                                        .state = zeros({batch, width})};
  const Tensor products = zeros({steps, batch, 3 * width});
  const Tensor output = zeros({steps, batch, width});
  const Tensor copy = zeros(products.shape());

  for (const int ahead : {4, 8}) {
    const double speed = GigabytesPerSecond(
        products.nbytes() + sequences.input.nbytes() + output.nbytes(), [&] {
          Must(internal::RecurOnGpu({}, layer, sequences, products, output,
                                    ahead));
        });
    std::cout << "recurrence" << ahead << "_" << DTypeName(dtype) << "_gbps "
              << speed << std::endl;
  }
  const double copying = GigabytesPerSecond(
      2 * products.nbytes(), [&] { Must(copy.CopyFrom(products)); });
  std::cout << "copy_" << DTypeName(dtype) << "_gbps " << copying << std::endl;
}

bool Run(std::string_view job, bool small) {
  if (job == "gpus") {
    const int count = Must(cuda::DeviceCount());
    std::cout << "gpus " << count << std::endl;
  } else if (job == "handovers") {
    Handovers<OwnTensors>().Time("tine", small);
  } else if (job == "recurrence") {
    std::cout << "steps_ahead " << internal::sru_gpu::kDefaultStepsAhead
              << "\n";
    TimeRecurrence(DType::kFloat32, small);
    TimeRecurrence(DType::kFloat16, small);
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace tine::bench

int main(int argc, char** argv) try {
  tine::Init(argc, argv, {.start_forkserver = false});
  const bool small = argc == 3 && std::string_view(argv[2]) == "--small";
  if ((argc == 2 || small) && tine::bench::Run(argv[1], small)) return 0;
  std::cerr << "usage: " << argv[0] << " gpus|handovers|recurrence [--small]\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
