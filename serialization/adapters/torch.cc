#include "tine/serialization/adapters/torch.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>
#include <utility>

#include "ATen/ops/from_blob.h"
#include "ATen/ops/view_as_complex.h"
#include "ATen/ops/view_as_real.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "c10/core/InferenceMode.h"
#include "c10/util/Exception.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/share.h"
#include "torch/nn/module.h"

namespace tine {
namespace {

struct TypePair {
  DType ours;
  at::ScalarType theirs;
};

constexpr TypePair kTypes[] = {
    {DType::kFloat32, at::ScalarType::Float},
    {DType::kFloat64, at::ScalarType::Double},
    {DType::kFloat16, at::ScalarType::Half},
    {DType::kBFloat16, at::ScalarType::BFloat16},
    {DType::kInt8, at::ScalarType::Char},
    {DType::kInt16, at::ScalarType::Short},
    {DType::kInt32, at::ScalarType::Int},
    {DType::kInt64, at::ScalarType::Long},
    {DType::kUInt8, at::ScalarType::Byte},
    {DType::kUInt16, at::ScalarType::UInt16},
    {DType::kUInt32, at::ScalarType::UInt32},
    {DType::kUInt64, at::ScalarType::UInt64},
    {DType::kBool, at::ScalarType::Bool},
    {DType::kFloat8E4M3, at::ScalarType::Float8_e4m3fn},
    {DType::kFloat8E5M2, at::ScalarType::Float8_e5m2},
    {DType::kFloat8E4M3Fnuz, at::ScalarType::Float8_e4m3fnuz},
    {DType::kFloat8E5M2Fnuz, at::ScalarType::Float8_e5m2fnuz},
    {DType::kFloat8E8M0, at::ScalarType::Float8_e8m0fnu},
};

template <typename Function>
auto Catching(const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (const c10::Error& error) {
    return absl::InvalidArgumentError(error.what_without_backtrace());
  } catch (...) {
    return internal::CurrentExceptionStatus();
  }
}

// The deleter of every storage that ToTorch makes. Such storages are recognized
// by it.
void DeleteTensor(void* tensor) { delete static_cast<Tensor*>(tensor); }

absl::Status NotOnCpu(const std::string& device) {
  return absl::UnimplementedError(
      absl::StrCat("Only CPU tensors go to and from libtorch, and this is on ",
                   device, ". Copy it to the CPU first"));
}

absl::Status CheckIsPlainMemory(const at::Tensor& tensor) {
  if (!tensor.is_cpu()) return NotOnCpu(tensor.device().str());
  if (tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_quantized()) {
    return absl::UnimplementedError(
        "The torch tensor is sparse, quantized, nested or opaque. Make it "
        "dense first, or use its parts");
  }
  return absl::OkStatus();
}

// The tensor's dimensions in their order in memory, outermost first. A copy is
// made in row-major order, so sending the dimensions in this order keeps a
// layout such as channels-last.
std::vector<int64_t> OrderInMemory(const at::Tensor& tensor) {
  std::vector<int64_t> order(tensor.dim());
  std::iota(order.begin(), order.end(), 0);
  if (tensor.is_non_overlapping_and_dense()) {
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return tensor.stride(a) > tensor.stride(b);
    });
  }
  return order;
}

std::string Describe(const at::Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  return absl::StrCat(c10::toString(tensor.scalar_type()), "[",
                      absl::StrJoin(tensor.sizes(), ", "), "] on ",
                      tensor.device().str());
}

TorchWeights WeightsOf(const torch::nn::Module& module) {
  TorchWeights weights;
  for (const auto& group :
       {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : group) weights.emplace(item.key(), item.value());
  }
  return weights;
}

absl::Status CheckFit(const TorchWeights& slots, const TorchWeights& weights) {
  const auto refuse = [](const auto&... text) {
    return absl::InvalidArgumentError(internal::Printable(
        absl::StrCat("The weights do not fit the module: ", text...)));
  };
  std::map<const c10::TensorImpl*, std::string> first_names;
  for (const auto& [name, slot] : slots) {
    if (!weights.contains(name)) return refuse("they lack ", name);
    const at::Tensor& weight = weights.at(name);
    if (Describe(weight) != Describe(slot)) {
      return refuse(name, " is ", Describe(weight), ", not ", Describe(slot));
    }
    TINE_RETURN_IF_ERROR(CheckIsPlainMemory(weight));
    const std::string& first =
        first_names.emplace(slot.unsafeGetTensorImpl(), name).first->second;
    const at::Tensor& twin = weights.at(first);
    const bool same = twin.const_data_ptr() == weight.const_data_ptr() &&
                      twin.strides() == weight.strides();
    if (!same && !twin.equal(weight)) {
      return refuse("it ties ", first, " to ", name, ", and they differ");
    }
  }
  for (const auto& [name, weight] : weights) {
    if (!slots.contains(name)) return refuse("it has no ", name);
  }
  return absl::OkStatus();
}

absl::StatusOr<TorchWeights> MoveWeights(torch::nn::Module& module,
                                         bool frozen) {
  return Catching([&]() -> absl::StatusOr<TorchWeights> {
    TINE_ASSIGN_OR_RETURN(TorchWeights moved, internal::CopyToSharedMemory(
                                                  frozen, WeightsOf(module)));
    TINE_RETURN_IF_ERROR(UseWeights(module, moved));
    return moved;
  });
}

}  // namespace

absl::StatusOr<at::Tensor> ToTorch(const Tensor& tensor) {
  if (!tensor.device().is_cpu()) return NotOnCpu(tensor.device().ToString());
  if (std::ranges::any_of(tensor.strides(), [](int64_t s) { return s < 0; })) {
    return absl::UnimplementedError(
        "libtorch has no negative strides. Clone() the tensor first");
  }
  return Catching([&]() -> absl::StatusOr<at::Tensor> {
    // An ordinary tensor works in every mode; an inference tensor does not.
    const c10::InferenceMode ordinary(false);
    const at::ScalarType type =
        std::ranges::find(kTypes, tensor.dtype(), &TypePair::ours)->theirs;
    const size_t rank = tensor.rank();
    return at::for_blob(tensor.raw_data(), {tensor.shape().data(), rank})
        .strides(at::IntArrayRef(tensor.strides().data(), rank))
        .context(new Tensor(tensor), &DeleteTensor)
        .options(at::TensorOptions(type))
        .target_device(at::Device(at::kCPU))
        .make_tensor();
  });
}

absl::StatusOr<Tensor> FromTorch(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return absl::InvalidArgumentError("The torch tensor is undefined");
  }
  TINE_RETURN_IF_ERROR(CheckIsPlainMemory(tensor));
  const auto* type =
      std::ranges::find(kTypes, tensor.scalar_type(), &TypePair::theirs);
  if (type == std::end(kTypes)) {
    return absl::UnimplementedError(absl::StrCat(
        "No DType matches libtorch's ", c10::toString(tensor.scalar_type()),
        ". Convert it first, or take view_as_real() of a complex tensor"));
  }
  if (tensor.is_neg()) {
    return absl::UnimplementedError(
        "The torch tensor is a negated view. Call resolve_neg() first");
  }
  return Catching([&] {
    // Called before the storage is inspected, since it ends any copy-on-write
    // sharing and so may move the data.
    void* data = tensor.mutable_data_ptr();
    const Tensor* origin =
        tensor.storage().data_ptr().cast_context<Tensor>(&DeleteTensor);
    return Tensor::Wrap(
        data, Dims(tensor.sizes().data(), tensor.sizes().size()),
        {.dtype = type->ours,
         .strides = tensor.strides().vec(),
         .writable = origin == nullptr || origin->is_writable(),
         // Holds the storage, since set_data() can point the tensor elsewhere.
         .owner = std::make_shared<at::Storage>(tensor.storage())});
  });
}

absl::StatusOr<TorchWeights> ShareWeights(torch::nn::Module& module) {
  return MoveWeights(module, /*frozen=*/false);
}

absl::StatusOr<TorchWeights> FreezeWeights(torch::nn::Module& module) {
  return MoveWeights(module, /*frozen=*/true);
}

absl::Status UseWeights(torch::nn::Module& module,
                        const TorchWeights& weights) {
  return Catching([&] {
    const TorchWeights slots = WeightsOf(module);
    TINE_RETURN_IF_ERROR(CheckFit(slots, weights));
    for (const auto& [name, slot] : slots) slot.set_data(weights.at(name));
    return absl::OkStatus();
  });
}

absl::StatusOr<internal::TorchState> Codec<at::Tensor>::TineGetState(
    const at::Tensor& tensor) {
  return Catching([&]() -> absl::StatusOr<internal::TorchState> {
    if (!tensor.defined()) return internal::TorchState();
    TINE_RETURN_IF_ERROR(CheckIsPlainMemory(tensor));
    if (!tensor.is_leaf()) {
      return absl::InvalidArgumentError(
          "Autograd computed this tensor, and gradients do not cross "
          "processes. Send its detach(), or compute it under NoGradGuard");
    }
    internal::TorchState state{.order = std::vector<int64_t>(tensor.dim()),
                               .is_complex = tensor.is_complex(),
                               .requires_grad = tensor.requires_grad()};
    const std::vector<int64_t> order = OrderInMemory(tensor);
    for (int64_t i = 0; i < tensor.dim(); ++i) state.order[order[i]] = i;
    const at::Tensor plain =
        tensor.detach().resolve_conj().resolve_neg().permute(order);
    TINE_ASSIGN_OR_RETURN(
        state.elements,
        FromTorch(state.is_complex ? at::view_as_real(plain) : plain));
    return state;
  });
}

absl::StatusOr<at::Tensor> Codec<at::Tensor>::TineFromState(
    const internal::TorchState& state) {
  if (!state.elements) return at::Tensor();
  return Catching([&]() -> absl::StatusOr<at::Tensor> {
    const c10::InferenceMode ordinary(false);
    TINE_ASSIGN_OR_RETURN(at::Tensor tensor, ToTorch(*state.elements));
    if (state.is_complex) tensor = at::view_as_complex(tensor);
    // Autograd treats views specially, so this must not count as one.
    tensor = tensor.permute(state.order).variable_data();
    tensor.unsafeGetTensorImpl()->set_allow_tensor_metadata_change(true);
    return tensor.set_requires_grad(state.requires_grad);
  });
}

}  // namespace tine
