// The snippets of docs/torch.md. Exits with 0 if the worker's answer is right.

#include "tine/serialization/adapters/torch.h"

#include <iostream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/tine.h"
#include "torch/nn/modules/linear.h"

namespace {

absl::StatusOr<torch::nn::Linear> Setup(const tine::TorchWeights& weights) {
  torch::nn::Linear net(3, 2);
  TINE_RETURN_IF_ERROR(tine::UseWeights(*net, weights));
  return net;
}

torch::Tensor Predict(torch::nn::Linear& net, const torch::Tensor& input) {
  const torch::NoGradGuard no_grad;
  return net->forward(input);
}

absl::StatusOr<torch::Tensor> InWorker(torch::nn::Linear& net,
                                       const torch::Tensor& input) {
  TINE_ASSIGN_OR_RETURN(const tine::TorchWeights weights,
                        tine::FreezeWeights(*net));
  TINE_ASSIGN_OR_RETURN(auto pool,
                        tine::LaunchPool({}, {.workers = 2}, &Setup, weights));
  return pool.Submit(&Predict, input).Get();
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  torch::nn::Linear net(3, 2);
  const torch::Tensor input = torch::randn({4, 3});
  const absl::StatusOr<torch::Tensor> output = InWorker(net, input);
  if (!output.ok()) std::cerr << output.status() << '\n';
  return output.ok() && output->allclose(Predict(net, input)) ? 0 : 1;
}
