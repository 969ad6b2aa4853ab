#include "tine/kernels/internal/sru_check.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

bool IsFloatingPoint(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 ||
         dtype == DType::kFloat16 || dtype == DType::kBFloat16 ||
         dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2 ||
         dtype == DType::kFloat8E4M3Fnuz || dtype == DType::kFloat8E5M2Fnuz ||
         dtype == DType::kFloat8E8M0;
}

// Checks one tensor. Its name is spelled out only for an error.
class Field {
 public:
  Field(const Tensor& tensor, std::string_view name)
      : tensor_(tensor), name_(name) {}
  Field(const Tensor& tensor, size_t layer, std::string_view name)
      : tensor_(tensor), layer_(layer), name_(name) {}

  absl::Status IsMatrix() const {
    if (tensor_.rank() == 2 && tensor_.size() > 0) return absl::OkStatus();
    return Error("a matrix that is not empty");
  }

  absl::Status Is(Dims shape, std::string_view hint = "") const {
    if (!std::ranges::equal(tensor_.shape(), shape)) {
      return Error(absl::StrCat("[", absl::StrJoin(shape, ", "), "]",
                                hint.empty() ? "" : ". ", hint));
    }
    return absl::OkStatus();
  }

  absl::Status Error(std::string_view wanted) const {
    return absl::InvalidArgumentError(absl::StrCat(
        "The tensor ",
        layer_ ? SruTensorName(*layer_, name_) : std::string(name_), " is ",
        tensor_.ToString(), " but should be ", wanted));
  }

 private:
  const Tensor& tensor_;
  std::optional<size_t> layer_;
  std::string_view name_;
};

absl::Status CheckWeight(const SruModel& model, size_t index, int64_t input) {
  const SruLayer& layer = model.layers[index];
  const int64_t output = model.output_size();
  int64_t rows = input;
  if (layer.weight_proj) {
    const Field projection(*layer.weight_proj, index, "weight_proj");
    TINE_RETURN_IF_ERROR(projection.IsMatrix());
    rows = layer.weight_proj->shape()[1];
    TINE_RETURN_IF_ERROR(projection.Is({input, rows}));
  }
  const Field weight(layer.weight, index, "weight");
  TINE_RETURN_IF_ERROR(weight.IsMatrix());
  const bool skip = model.options.has_skip_term;
  const Dims shape = layer.weight.shape();
  std::string_view hint;
  if (!layer.weight_proj && shape[0] < rows) {
    hint = "Is this layer's weight_proj missing?";
  } else if (input != output && shape[1] == output * (skip ? 3 : 4)) {
    hint = skip ? "Was the model made with has_skip_term=false?"
                : "Was the model made with has_skip_term=true?";
  }
  return weight.Is({rows, output * (skip && input != output ? 4 : 3)}, hint);
}

absl::Status CheckLayerNorm(const SruModel& model, size_t index,
                            int64_t input) {
  const SruLayer& layer = model.layers[index];
  if (!layer.layer_norm_weight && !layer.layer_norm_bias) {
    return absl::OkStatus();
  }
  if (!layer.layer_norm_weight || !layer.layer_norm_bias) {
    return MissingSruTensor(SruTensorName(index, layer.layer_norm_bias
                                                     ? "layer_norm.weight"
                                                     : "layer_norm.bias"));
  }
  const bool after = model.options.normalize_after;
  const int64_t size = after ? model.output_size() : input;
  std::string_view hint;
  if (layer.layer_norm_weight->size() ==
      (after ? input : model.output_size())) {
    hint = after ? "Was the model made with normalize_after=false?"
                 : "Was the model made with normalize_after=true?";
  }
  TINE_RETURN_IF_ERROR(
      Field(*layer.layer_norm_weight, index, "layer_norm.weight")
          .Is({size}, hint));
  return Field(*layer.layer_norm_bias, index, "layer_norm.bias").Is({size});
}

absl::Status CheckPlacement(const SruModel& model) {
  const Device device = model.device();
  const bool half = device.is_cuda() && model.dtype() == DType::kFloat16;
  const DType dtype = half ? DType::kFloat16 : DType::kFloat32;
  return ForEachSruTensor(model, [&](const Tensor& tensor,
                                     std::optional<size_t> layer,
                                     std::string_view name) {
    if (tensor.dtype() == dtype && tensor.device() == device &&
        tensor.is_contiguous()) {
      return absl::OkStatus();
    }
    return (layer ? Field(tensor, *layer, name) : Field(tensor, name))
        .Error(absl::StrCat(DTypeName(dtype), ", contiguous and on ",
                            device.ToString(),
                            ". Build the model with "
                            "SruModel::FromStateDict, and move it with To"));
  });
}

}  // namespace

std::string SruTensorName(size_t layer, std::string_view field) {
  return absl::StrCat("rnn_lst.", layer, ".", field);
}

absl::Status MissingSruTensor(std::string_view name) {
  return absl::InvalidArgumentError(
      absl::StrCat("The tensor ", name,
                   " is missing. Save the whole state_dict() of an sru.SRU"));
}

absl::Status CheckSruModel(const SruModel& model) {
  if (model.layers.empty()) return MissingSruTensor(SruTensorName(0, "weight"));
  const int64_t output = model.output_size();
  const Field first_bias(model.layers[0].bias, 0, "bias");
  if (output == 0) return first_bias.Error("twice as long as the output");
  if (model.options.bidirectional && output % 2 != 0) {
    return first_bias.Error(
        "four times as long as the hidden size. Was the model made with "
        "bidirectional=false?");
  }
  int64_t input = model.input_size();
  if (model.input_to_hidden) {
    const Field field(*model.input_to_hidden, kSruInputToHidden);
    TINE_RETURN_IF_ERROR(field.IsMatrix());
    TINE_RETURN_IF_ERROR(field.Is({output, input}));
    input = output;
  }
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const SruLayer& layer = model.layers[i];
    TINE_RETURN_IF_ERROR(Field(layer.bias, i, "bias").Is({2 * output}));
    TINE_RETURN_IF_ERROR(Field(layer.weight_c, i, "weight_c").Is({2 * output}));
    TINE_RETURN_IF_ERROR(Field(layer.scale_x, i, "scale_x").Is({1}));
    TINE_RETURN_IF_ERROR(CheckWeight(model, i, input));
    TINE_RETURN_IF_ERROR(CheckLayerNorm(model, i, input));
    input = output;
  }
  return CheckPlacement(model);
}

absl::StatusOr<Tensor> AsDense(const Tensor& tensor, std::string_view name,
                               Device device, DType dtype) {
  if (!IsFloatingPoint(tensor.dtype())) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " is ", tensor.ToString(), " but should be floating-point"));
  }
  if (device.is_cpu() && !tensor.device().is_cpu()) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is on ", tensor.device().ToString(),
                     ". Copy it to the CPU, or move the model there"));
  }
  TINE_ASSIGN_OR_RETURN(const Tensor cast, tensor.Cast(dtype));
  TINE_ASSIGN_OR_RETURN(const Tensor moved, cast.To(device));
  return moved.Contiguous();
}

}  // namespace tine::internal
