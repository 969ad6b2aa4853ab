#include "tine/examples/jobs/batch_inference/model.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tine/tine.h"

namespace batch_inference {
namespace {

using tine::DType;
using tine::Tensor;
using Results = std::vector<absl::StatusOr<Tensor>>;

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

bool IsFloatingPoint(const Tensor& tensor) {
  const auto type = tine::DTypeName(tensor.dtype());
  return type.starts_with("float") || type.starts_with("bfloat");
}

absl::StatusOr<Results> PredictEach(const Model& model,
                                    std::vector<Tensor> sequences) {
  if (sequences.empty()) return Results();
  for (Tensor& sequence : sequences) {
    if (IsFloatingPoint(sequence)) continue;
    TINE_ASSIGN_OR_RETURN(sequence, sequence.Cast(DType::kFloat32));
  }
  TINE_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                        tine::SruForwardEach(model.sru, sequences));
  Results results;
  results.reserve(outputs.size());
  for (const Tensor& steps : outputs) {
    results.push_back(model.head_weight ? ApplyHead(*model.head_weight,
                                                    model.head_bias, steps)
                                        : steps);
  }
  return results;
}

bool IsStack(const Tensor& input) { return input.rank() == 3; }

absl::StatusOr<Tensor> PredictStack(const Model& model, const Tensor& stack) {
  const int64_t count = stack.shape()[0];
  const int64_t length = stack.shape()[1];
  if (stack.shape()[2] != model.sru.input_size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The sequences are ", stack.ToString(),
        " but the model takes [N, length, ", model.sru.input_size(), "]"));
  }
  absl::StatusOr<Tensor> stacked =
      model.head_weight
          ? Tensor::Empty({count, model.head_weight->shape()[0]})
          : Tensor::Empty({count, length, model.sru.output_size()});
  if (!stacked.ok() || stacked->size() == 0) return stacked;
  // A part at a time, so that working memory does not grow with the count.
  constexpr int64_t kPartSize = 64;
  for (int64_t first = 0; first < count; first += kPartSize) {
    std::vector<Tensor> part;
    for (int64_t i = first; i < std::min(first + kPartSize, count); ++i) {
      part.push_back(*stack.Select(0, i));
    }
    TINE_ASSIGN_OR_RETURN(const Results results,
                          PredictEach(model, std::move(part)));
    int64_t row = first;
    for (const absl::StatusOr<Tensor>& result : results) {
      if (!result.ok()) return result;
      TINE_RETURN_IF_ERROR(stacked->Select(0, row++)->CopyFrom(*result));
    }
  }
  return stacked;
}

// What comes before the SRU's list of layers in a tensor's name, if it has
// that.
std::optional<std::string> PrefixOfLayers(const std::string& name) {
  const size_t size = ("." + name).find(".rnn_lst.");
  if (size == std::string::npos) return std::nullopt;
  return name.substr(0, size);
}

// The head may be beside the SRU in any of its wrappers: with the prefix
// "module.rnn.", "module.head.bias" gives "head.bias".
std::string WithoutPrefix(const std::string& name, const std::string& prefix) {
  if (name.starts_with(prefix)) return name.substr(prefix.size());
  const size_t size = ("." + name).rfind(".head.");
  const bool is_head =
      size != std::string::npos && prefix.starts_with(name.substr(0, size));
  return is_head ? name.substr(size) : name;
}

}  // namespace

absl::StatusOr<std::string> DropWrapperPrefix(StateDict& weights) {
  std::optional<std::string> prefix;
  for (const auto& [name, tensor] : weights) {
    const std::optional<std::string> found = PrefixOfLayers(name);
    if (found && prefix && found != prefix) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The model holds two SRUs, with the prefixes \"",
          absl::CHexEscape(*prefix), "\" and \"", absl::CHexEscape(*found),
          "\". Save the state_dict() of one"));
    }
    if (found) prefix = found;
  }
  if (!prefix) return "";
  StateDict renamed;
  for (const auto& [name, tensor] : weights) {
    const std::string bare = WithoutPrefix(name, *prefix);
    if (!renamed.emplace(bare, tensor).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("The model holds ", absl::CHexEscape(bare),
                       " twice, with different prefixes. Remove one"));
    }
  }
  weights = std::move(renamed);
  return *prefix;
}

absl::StatusOr<StateDict> FreezeAsFloat32(StateDict weights) {
  for (auto& [name, tensor] : weights) {
    // Integers stay, to be refused by name.
    if (!IsFloatingPoint(tensor)) continue;
    TINE_ASSIGN_OR_RETURN(tensor, tensor.Cast(DType::kFloat32));
  }
  return tine::Freeze(weights);
}

absl::StatusOr<Model> MakeModel(StateDict weights, tine::SruOptions options) {
  Model model{.head_weight = Take(weights, "head.weight"),
              .head_bias = Take(weights, "head.bias")};
  TINE_ASSIGN_OR_RETURN(model.sru,
                        tine::SruModel::FromStateDict(weights, options));
  TINE_RETURN_IF_ERROR(CheckHead(model));
  return model;
}

absl::StatusOr<std::vector<absl::StatusOr<Tensor>>> Predict(
    const Model& model, const std::vector<Tensor>& sequences) {
  std::vector<Tensor> singles;
  for (const Tensor& input : sequences) {
    if (!IsStack(input)) singles.push_back(input);
  }
  // One misshapen sequence fails the call, and the job then finds which.
  absl::StatusOr<Results> of_singles = PredictEach(model, std::move(singles));
  if (!of_singles.ok()) return of_singles;
  Results results;
  results.reserve(sequences.size());
  auto next = of_singles->begin();
  for (const Tensor& input : sequences) {
    results.push_back(IsStack(input) ? PredictStack(model, input) : *next++);
  }
  return results;
}

}  // namespace batch_inference
