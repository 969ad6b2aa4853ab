#include "tine/examples/jobs/onnx_batch/model/embedding.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/tine.h"

namespace onnx_batch {
namespace {

absl::StatusOr<std::vector<float>> Floats(const tine::Tensor& tensor) {
  TINE_ASSIGN_OR_RETURN(const tine::Tensor floats,
                        tensor.Cast(tine::DType::kFloat32));
  return floats.ToVector<float>();
}

absl::StatusOr<std::vector<float>> MeanWeights(int64_t tokens,
                                               const tine::Tensor* mask) {
  if (mask == nullptr) return std::vector<float>(tokens, 1);
  absl::StatusOr<std::vector<float>> weights = Floats(*mask);
  if (!weights.ok() || mask->size() == tokens) return weights;
  // A speech model gives fewer frames than it takes samples.
  if (std::ranges::count(*weights, 1) == mask->size()) {
    return std::vector<float>(tokens, 1);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "The mask has ", mask->size(), " positions and the output has ", tokens,
      ", so the padding cannot be left out of the mean. Give unpadded rows"));
}

}  // namespace

absl::StatusOr<tine::Tensor> Embedding(const tine::Tensor& output,
                                       const tine::Tensor* mask,
                                       Pooling pooling, bool normalize) {
  if (output.rank() != (pooling == Pooling::kNone ? 1 : 2) ||
      output.size() == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The row's output is ", output.ToString(), ", but --pooling needs ",
        "tokens × features, and --normalize alone needs a vector"));
  }
  TINE_ASSIGN_OR_RETURN(const std::vector<float> values, Floats(output));
  TINE_ASSIGN_OR_RETURN(const std::vector<float> weights,
                        pooling == Pooling::kMean
                            ? MeanWeights(output.shape()[0], mask)
                            : std::vector<float>{1});

  const int64_t features = output.shape().back();
  std::vector<double> sum(features);
  for (size_t token = 0; token < weights.size(); ++token) {
    const double weight = weights[token];
    // Skipped and not multiplied, since padding's outputs may be NaN.
    if (weight == 0) continue;
    const float* vector = values.data() + token * features;
    for (int64_t i = 0; i < features; ++i) sum[i] += weight * vector[i];
  }
  const double divisor =
      normalize ? std::sqrt(std::inner_product(sum.begin(), sum.end(),
                                               sum.begin(), 0.0))
                : std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<float> result(features);
  for (int64_t i = 0; i < features; ++i) {
    result[i] = static_cast<float>(sum[i] / std::max(divisor, 1e-12));
  }
  return tine::Tensor::FromValues<float>({features}, result);
}

}  // namespace onnx_batch
