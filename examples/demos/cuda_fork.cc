// Why a forked child cannot use CUDA once its parent has, and the cure.
//
//   tools/bazel run //examples:cuda_fork

#include <iostream>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/tine.h"

namespace {

absl::Status UseGpu() {
  return tine::Tensor::Zeros({3, 5}, {.device = tine::Device::Cuda(0)})
      .status();
}

// Returns whether a child could use the GPU.
bool Try(std::string_view what, const tine::Context& context) {
  absl::StatusOr<tine::Process<void>> child = tine::Launch(context, &UseGpu);
  const absl::Status status = child.ok() ? child->Join() : child.status();
  std::cout << what << ": ";
  if (status.ok()) {
    std::cout << "works\n";
  } else {
    std::cout << (child.ok() ? "fails in the child" : "refused in the parent")
              << "\n  " << status.message() << "\n";
  }
  return status.ok();
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  using tine::StartMethod;

  // Counting does not start CUDA.
  if (const absl::StatusOr<int> gpus = tine::cuda::DeviceCount(); !gpus.ok()) {
    std::cerr << "cuda_fork needs a GPU. " << gpus.status().message() << "\n";
    return 1;
  }
  bool as_expected = Try("fork, before CUDA has started", {StartMethod::kFork});

  if (const absl::Status status = UseGpu(); !status.ok()) {
    std::cerr << status.message() << "\n";
    return 1;
  }
  std::cout << "The parent has now used the GPU.\n";
  as_expected &= !Try("fork", {StartMethod::kFork});
  as_expected &=
      !Try("fork with uses_cuda", {StartMethod::kFork, {.uses_cuda = true}});
  as_expected &= Try("spawn", {StartMethod::kSpawn});
  as_expected &= Try("forkserver", {StartMethod::kForkServer});
  return as_expected ? 0 : 1;
}
