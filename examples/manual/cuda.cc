// The code in docs/cuda.md.

#include <iostream>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/tine.h"

absl::StatusOr<float> First(const tine::Tensor& weights) {
  TINE_ASSIGN_OR_RETURN(std::vector<float> values, weights.ToVector<float>());
  return values.front();
}

absl::StatusOr<float> ShareWithWorkers(const tine::Tensor& on_cpu) {
  TINE_ASSIGN_OR_RETURN(tine::Tensor weights, on_cpu.To(tine::Device::Cuda(0)));
  const tine::Context context{.start_method = tine::StartMethod::kForkServer};
  TINE_ASSIGN_OR_RETURN(auto pool,
                        tine::LaunchPool(context, {.workers = 2, .gpus = {0}}));
  return pool.Submit(&First, weights).Get();  // The same GPU memory.
}

absl::Status SendZeros(const tine::Sender<tine::Tensor>& output) {
  TINE_ASSIGN_OR_RETURN(tine::cuda::Stream stream,
                        tine::cuda::Stream::Create(0));
  const tine::cuda::StreamScope scope(stream);
  TINE_ASSIGN_OR_RETURN(
      auto zeros,
      tine::Tensor::Zeros({1024}, {.device = tine::Device::Cuda(0)}));
  return output.Send(zeros);  // Does not wait for the stream.
}

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const absl::StatusOr<float> first =
      ShareWithWorkers(tine::Tensor::FromValues<float>({2}, {4, 5}).value());
  const auto channel = tine::MakeChannel<tine::Tensor>().value();
  const absl::Status sent = SendZeros(channel.sender);
  if (!first.ok() || !sent.ok()) {
    std::cerr << first.status() << "\n" << sent << "\n";
    return 1;
  }
  return *first == 4 && First(channel.receiver.Receive().value()).value() == 0
             ? 0
             : 1;
}
