#include "tine/examples/jobs/batch_inference/model.h"

#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace batch_inference {
namespace {

using tine::DType;
using tine::Tensor;

std::optional<Tensor> Take(StateDict& weights, const std::string& name) {
  auto entry = weights.extract(name);
  if (entry.empty()) return std::nullopt;
  return std::move(entry.mapped());
}

absl::Status CheckHead(const Model& model) {
  if (!model.head_weight) {
    if (!model.head_bias) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "There is a head.bias but no head.weight");
  }
  const Tensor& weight = *model.head_weight;
  const int64_t features = model.sru.output_size();
  if (weight.dtype() != DType::kFloat32 || weight.rank() != 2 ||
      weight.shape()[1] != features) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The tensor head.weight is ", weight.ToString(),
        " but should be floating-point [classes, ", features, "]"));
  }
  const std::optional<Tensor>& bias = model.head_bias;
  if (bias && (bias->dtype() != DType::kFloat32 ||
               bias->shape() != weight.shape().first(1))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The tensor head.bias is ", bias->ToString(),
        " but should be floating-point [", weight.shape()[0], "]"));
  }
  return absl::OkStatus();
}

const float* Floats(const Tensor& tensor) {
  return static_cast<const float*>(tensor.raw_data());
}

absl::StatusOr<Tensor> ApplyHead(const Tensor& weight,
                                 const std::optional<Tensor>& bias,
                                 const Tensor& steps) {
  if (steps.shape()[0] == 0) {
    return absl::InvalidArgumentError(
        "The sequence is empty, so it has no last step for the head");
  }
  const int64_t classes = weight.shape()[0];
  const int64_t features = weight.shape()[1];
  const float* last = Floats(steps) + steps.size() - features;
  std::vector<float> scores(classes);
  for (int64_t i = 0; i < classes; ++i) {
    scores[i] = static_cast<float>(
        std::inner_product(last, last + features, Floats(weight) + i * features,
                           bias ? double{Floats(*bias)[i]} : 0.0));
  }
  return Tensor::FromValues<float>({classes}, scores);
}

}  // namespace

absl::StatusOr<StateDict> FreezeAsFloat32(StateDict weights) {
  for (auto& [name, tensor] : weights) {
    // Integers stay, to be refused by name.
    const auto type = tine::DTypeName(tensor.dtype());
    if (!type.starts_with("float") && !type.starts_with("bfloat")) continue;
    absl::StatusOr<Tensor> cast = tensor.Cast(DType::kFloat32);
    if (!cast.ok()) return cast.status();
    tensor = *std::move(cast);
  }
  return tine::Freeze(weights);
}

absl::StatusOr<Model> MakeModel(StateDict weights, tine::SruOptions options) {
  Model model{.head_weight = Take(weights, "head.weight"),
              .head_bias = Take(weights, "head.bias")};
  absl::StatusOr<tine::SruModel> sru =
      tine::SruModel::FromStateDict(weights, options);
  if (!sru.ok()) return sru.status();
  model.sru = *std::move(sru);
  if (absl::Status status = CheckHead(model); !status.ok()) return status;
  return model;
}

absl::StatusOr<std::vector<absl::StatusOr<Tensor>>> Predict(
    const Model& model, const std::vector<Tensor>& sequences) {
  // One misshapen sequence fails the call, and the job then finds which.
  const absl::StatusOr<std::vector<Tensor>> outputs =
      tine::SruForwardEach(model.sru, sequences);
  if (!outputs.ok()) return outputs.status();
  std::vector<absl::StatusOr<Tensor>> results;
  results.reserve(outputs->size());
  for (const Tensor& steps : *outputs) {
    results.push_back(model.head_weight ? ApplyHead(*model.head_weight,
                                                    model.head_bias, steps)
                                        : steps);
  }
  return results;
}

}  // namespace batch_inference
