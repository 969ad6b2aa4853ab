// Checks that the tensors of an SRU model fit together. The model is a plain
// struct that users can change, so each forward pass checks it again.

#ifndef TINE_KERNELS_INTERNAL_SRU_CHECK_H_
#define TINE_KERNELS_INTERNAL_SRU_CHECK_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/kernels/sru_model.h"

namespace tine::internal {

inline constexpr std::string_view kSruInputToHidden = "input_to_hidden.weight";

// The state dict's name for a layer's tensor, such as "rnn_lst.0.bias".
std::string SruTensorName(size_t layer, std::string_view field);

// The error for a model that lacks the tensor `name`.
absl::Status MissingSruTensor(std::string_view name);

// OK if the model's tensors fit together. An error calls a tensor by its name
// in the state dict.
absl::Status CheckSruModel(const SruModel& model);

// `tensor` as a contiguous tensor with that device and dtype, copied only if
// need be. Fails, with `name` at the start of the message, if the tensor is not
// floating-point or would have to move from a GPU to the CPU.
absl::StatusOr<Tensor> AsDense(const Tensor& tensor, std::string_view name,
                               Device device = Device::Cpu(),
                               DType dtype = DType::kFloat32);

// Calls visit(tensor, layer index, name) on each of the model's tensors, and
// stops at the first error. `Model` is SruModel, const or not.
template <typename Model, typename Visit>
absl::Status ForEachSruTensor(Model& model, Visit visit) {
  absl::Status status;
  std::optional<size_t> index;
  const auto one = [&](auto& tensor, std::string_view name) {
    if (status.ok()) status = visit(tensor, index, name);
  };
  const auto maybe = [&](auto& tensor, std::string_view name) {
    if (tensor) one(*tensor, name);
  };
  maybe(model.input_to_hidden, kSruInputToHidden);
  for (auto& layer : model.layers) {
    index = &layer - model.layers.data();
    one(layer.bias, "bias");
    one(layer.weight_c, "weight_c");
    one(layer.scale_x, "scale_x");
    maybe(layer.weight_proj, "weight_proj");
    one(layer.weight, "weight");
    maybe(layer.layer_norm_weight, "layer_norm.weight");
    maybe(layer.layer_norm_bias, "layer_norm.bias");
  }
  return status;
}

}  // namespace tine::internal

#endif  // TINE_KERNELS_INTERNAL_SRU_CHECK_H_
