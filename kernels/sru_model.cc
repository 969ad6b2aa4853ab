#include "tine/kernels/sru_model.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/kernels/internal/sru_check.h"

namespace tine {
namespace {

using internal::SruTensorName;
using StateDict = std::map<std::string, Tensor>;

template <typename T>
using NamedField = std::pair<std::string_view, T SruLayer::*>;

constexpr std::array<NamedField<Tensor>, 4> kRequired = {{
    {"weight", &SruLayer::weight},
    {"weight_c", &SruLayer::weight_c},
    {"bias", &SruLayer::bias},
    {"scale_x", &SruLayer::scale_x},
}};
constexpr std::array<NamedField<std::optional<Tensor>>, 3> kOptional = {{
    {"weight_proj", &SruLayer::weight_proj},
    {"layer_norm.weight", &SruLayer::layer_norm_weight},
    {"layer_norm.bias", &SruLayer::layer_norm_bias},
}};

// Layers are numbered from 0 with no gaps. Any after a gap are unknown.
size_t CountLayers(const StateDict& state_dict) {
  for (size_t count = 0;; ++count) {
    const std::string prefix = SruTensorName(count, "");
    const auto next = state_dict.lower_bound(prefix);
    if (next == state_dict.end() || !next->first.starts_with(prefix)) {
      return count;
    }
  }
}

absl::Status RefuseUnknown(const StateDict& state_dict, size_t layers) {
  constexpr size_t kMostNames = 8;
  std::set<std::string> known = {std::string(internal::kSruInputToHidden)};
  for (size_t i = 0; i < layers; ++i) {
    for (const auto& [name, _] : kRequired) {
      known.insert(SruTensorName(i, name));
    }
    for (const auto& [name, _] : kOptional) {
      known.insert(SruTensorName(i, name));
    }
  }
  std::string names;
  size_t count = 0;
  for (const auto& [name, _] : state_dict) {
    if (known.contains(name) || ++count > kMostNames) continue;
    absl::StrAppend(&names, count > 1 ? ", " : "", internal::Printable(name));
  }
  if (count == 0) return absl::OkStatus();
  if (count > kMostNames) {
    absl::StrAppend(&names, " and ", count - kMostNames, " more");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "Unknown tensor", count > 1 ? "s " : " ", names,
      ". Save the state_dict() of the sru.SRU itself, whose names start with "
      "rnn_lst.0, rnn_lst.1 and so on"));
}

absl::StatusOr<std::optional<Tensor>> Find(const StateDict& state_dict,
                                           std::string_view name) {
  const auto found = state_dict.find(std::string(name));
  if (found == state_dict.end()) return std::nullopt;
  TINE_ASSIGN_OR_RETURN(
      Tensor tensor,
      internal::AsDense(found->second, absl::StrCat("The tensor ", name)));
  return std::optional(std::move(tensor));
}

absl::StatusOr<SruLayer> ReadLayer(const StateDict& state_dict, size_t index) {
  SruLayer layer;
  for (const auto& [field, member] : kRequired) {
    const std::string name = SruTensorName(index, field);
    TINE_ASSIGN_OR_RETURN(std::optional<Tensor> tensor, Find(state_dict, name));
    if (!tensor) return internal::MissingSruTensor(name);
    layer.*member = *std::move(tensor);
  }
  for (const auto& [field, member] : kOptional) {
    TINE_ASSIGN_OR_RETURN(layer.*member,
                          Find(state_dict, SruTensorName(index, field)));
  }
  return layer;
}

// The Python sru package normalizes either every layer or none.
absl::Status RefusePartialLayerNorm(const std::vector<SruLayer>& layers) {
  const auto normalized = [](const SruLayer& layer) {
    return layer.layer_norm_weight.has_value();
  };
  const auto plain = std::ranges::find_if_not(layers, normalized);
  if (plain == layers.end() || std::ranges::none_of(layers, normalized)) {
    return absl::OkStatus();
  }
  return internal::MissingSruTensor(
      SruTensorName(plain - layers.begin(), "layer_norm.weight"));
}

}  // namespace

absl::StatusOr<SruModel> SruModel::FromStateDict(const StateDict& state_dict,
                                                 SruOptions options) {
  const size_t layers = CountLayers(state_dict);
  TINE_RETURN_IF_ERROR(RefuseUnknown(state_dict, layers));
  SruModel model{.options = options};
  TINE_ASSIGN_OR_RETURN(model.input_to_hidden,
                        Find(state_dict, internal::kSruInputToHidden));
  for (size_t i = 0; i < layers; ++i) {
    TINE_ASSIGN_OR_RETURN(model.layers.emplace_back(),
                          ReadLayer(state_dict, i));
  }
  TINE_RETURN_IF_ERROR(RefusePartialLayerNorm(model.layers));
  TINE_RETURN_IF_ERROR(internal::CheckSruModel(model));
  return model;
}

absl::StatusOr<SruModel> SruModel::To(Device device, DType dtype) const {
  TINE_RETURN_IF_ERROR(internal::CheckSruModel(*this));
  if (dtype != DType::kFloat32 &&
      (dtype != DType::kFloat16 || device.is_cpu())) {
    return absl::InvalidArgumentError(
        "An SRU model is float32, or on a GPU may be float16");
  }
  SruModel moved = *this;
  TINE_RETURN_IF_ERROR(internal::ForEachSruTensor(
      moved, [&](Tensor& tensor, const auto&... /*name*/) -> absl::Status {
        TINE_ASSIGN_OR_RETURN(const Tensor cast, tensor.Cast(dtype));
        TINE_ASSIGN_OR_RETURN(tensor, cast.To(device));
        return absl::OkStatus();
      }));
  return moved;
}

Device SruModel::device() const {
  return layers.empty() ? Device::Cpu() : layers[0].bias.device();
}

DType SruModel::dtype() const {
  return layers.empty() ? DType::kFloat32 : layers[0].bias.dtype();
}

int64_t SruModel::input_size() const {
  if (layers.empty()) return 0;
  const SruLayer& first = layers.front();
  const Tensor& matrix = input_to_hidden     ? *input_to_hidden
                         : first.weight_proj ? *first.weight_proj
                                             : first.weight;
  return matrix.rank() == 2 ? matrix.shape()[input_to_hidden ? 1 : 0] : 0;
}

int64_t SruModel::output_size() const {
  return layers.empty() ? 0 : layers.front().bias.size() / 2;
}

}  // namespace tine
