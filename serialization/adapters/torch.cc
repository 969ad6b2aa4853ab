#include "tine/serialization/adapters/torch.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <numeric>
#include <ranges>
#include <utility>

#include "ATen/EmptyTensor.h"
#include "ATen/ops/from_blob.h"
#include "ATen/ops/view_as_complex.h"
#include "ATen/ops/view_as_real.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "c10/core/InferenceMode.h"
#include "c10/util/Exception.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/adapters/internal/torch_cuda.h"
#include "tine/serialization/share.h"
#include "torch/nn/module.h"

namespace tine {
namespace {

namespace torch_cuda = internal::torch_cuda;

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
void DeleteTensor(void* context) {
  const auto* tensor = static_cast<Tensor*>(context);
  // Any of libtorch's streams may still use the memory, which tine would reuse.
  if (tensor->device().is_cuda()) {
    cuda::Synchronize(tensor->device().index()).IgnoreError();
  }
  delete tensor;
}

// The tensor that ToTorch made this one's storage from, or null.
const Tensor* OriginOf(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return nullptr;
  return tensor.storage().data_ptr().cast_context<Tensor>(&DeleteTensor);
}

bool IsInTorchsGpuMemory(const at::Tensor& tensor) {
  return tensor.is_cuda() && OriginOf(tensor) == nullptr;
}

// A torch tensor whose first element is at `data`, within `memory`.
at::Tensor ViewInTorch(const Tensor& memory, void* data, at::ScalarType type,
                       at::IntArrayRef shape, at::IntArrayRef strides) {
  // An ordinary tensor works in every mode; an inference tensor does not.
  const c10::InferenceMode ordinary(false);
  const at::Device device =
      memory.device().is_cpu()
          ? at::Device(at::kCPU)
          : at::Device(at::kCUDA,
                       static_cast<at::DeviceIndex>(memory.device().index()));
  // The options choose the tensor's kernels, and the target is its storage's
  // device, which libtorch would otherwise ask the driver for.
  return at::for_blob(data, shape)
      .strides(strides)
      .context(new Tensor(memory), &DeleteTensor)
      .options(at::TensorOptions(type).device(device))
      .target_device(device)
      .make_tensor();
}

// ToTorch, without ordering any stream.
absl::StatusOr<at::Tensor> ViewInTorch(const Tensor& tensor) {
  if (std::ranges::any_of(tensor.strides(), [](int64_t s) { return s < 0; })) {
    return absl::UnimplementedError(
        "libtorch has no negative strides. Clone() the tensor first");
  }
  if (tensor.device().is_cuda()) TINE_RETURN_IF_ERROR(torch_cuda::Start());
  const size_t rank = tensor.rank();
  return ViewInTorch(
      tensor, tensor.raw_data(),
      std::ranges::find(kTypes, tensor.dtype(), &TypePair::ours)->theirs,
      {tensor.shape().data(), rank}, {tensor.strides().data(), rank});
}

absl::Status CheckIsPlainMemory(const at::Tensor& tensor) {
  if (!tensor.is_cpu() && !tensor.is_cuda()) {
    return absl::UnimplementedError(absl::StrCat(
        "Only CPU and CUDA tensors come from libtorch, and this is on ",
        tensor.device().str(), ". Copy it to the CPU first"));
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_quantized()) {
    return absl::UnimplementedError(
        "The torch tensor is sparse, quantized, nested or opaque. Make it "
        "dense first, or use its parts");
  }
  return absl::OkStatus();
}

// Refuses a view whose values are not those in its memory.
absl::Status CheckIsResolved(const at::Tensor& tensor) {
  if (!tensor.is_neg() && !tensor.is_conj()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      "The torch tensor is a ", tensor.is_neg() ? "negated" : "conjugated",
      " view. Call resolve_", tensor.is_neg() ? "neg" : "conj", "() first"));
}

// What a view is for. The view of a tensor that is being sent gets no GPU work.
enum class Purpose : uint8_t { kAny, kSending };

// Holds the storage, since set_data() can point a tensor elsewhere. libtorch
// reuses a GPU's memory as soon as it is freed, and orders that only after its
// own stream; with `wait`, the work on other streams is finished first.
std::shared_ptr<const void> HoldStorage(const at::Tensor& tensor, bool wait) {
  if (!wait) return std::make_shared<at::Storage>(tensor.storage());
  return {new at::Storage(tensor.storage()), [](const at::Storage* storage) {
            cuda::Synchronize(storage->device().index()).IgnoreError();
            delete storage;
          }};
}

absl::StatusOr<Tensor> ViewInTine(const at::Tensor& tensor, Purpose purpose) {
  TINE_RETURN_IF_ERROR(CheckIsPlainMemory(tensor));
  const auto* type =
      std::ranges::find(kTypes, tensor.scalar_type(), &TypePair::theirs);
  if (type == std::end(kTypes)) {
    return absl::UnimplementedError(absl::StrCat(
        "No DType matches libtorch's ", c10::toString(tensor.scalar_type()),
        ". Convert it first, or take view_as_real() of a complex tensor"));
  }
  TINE_RETURN_IF_ERROR(CheckIsResolved(tensor));
  // Called before the storage is inspected, since it ends any copy-on-write
  // sharing and so may move the data.
  void* data = tensor.mutable_data_ptr();
  Device device = Device::Cpu();
  bool two_streams = false;
  if (tensor.is_cuda()) {
    device = Device::Cuda(tensor.device().index());
    TINE_RETURN_IF_ERROR(torch_cuda::Start());
    two_streams = torch_cuda::FollowTorchStream(device.index());
  }
  const Tensor* origin = OriginOf(tensor);
  return Tensor::Wrap(
      data, Dims(tensor.sizes().data(), tensor.sizes().size()),
      {.dtype = type->ours,
       .strides = tensor.strides().vec(),
       .writable = origin == nullptr || origin->is_writable(),
       .owner = HoldStorage(tensor, two_streams && origin == nullptr &&
                                        purpose == Purpose::kAny),
       .device = device});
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

bool CanReplace(const at::Tensor& slot, const at::Tensor& weight) {
  return weight.defined() && weight.scalar_type() == slot.scalar_type() &&
         weight.sizes() == slot.sizes() &&
         (weight.device() == slot.device() ||
          (slot.is_cpu() && weight.is_cuda()));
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
    if (!CanReplace(slot, weight)) {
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

// Copies weights into one GPU allocation. The bytes that they use of each
// storage are copied as one range, so views of a storage overlap as before.
class GpuCopier {
 public:
  absl::Status Add(const at::Tensor& weight) {
    TINE_RETURN_IF_ERROR(CheckIsPlainMemory(weight));
    TINE_RETURN_IF_ERROR(CheckIsResolved(weight));
    if (weight.numel() == 0) return absl::OkStatus();
    Range& range = ranges_[weight.storage().data()];
    range.device = weight.device();
    range.begin = std::min(range.begin, FirstByte(weight) / kUnit * kUnit);
    range.end =
        std::max(range.end, at::detail::computeStorageNbytes(
                                weight.sizes(), weight.strides(),
                                weight.itemsize(), weight.storage_offset()));
    return absl::OkStatus();
  }

  // Blocks until the copies are done.
  absl::Status CopyTo(int gpu) {
    size_t size = 0;
    for (auto& [storage, range] : ranges_) {
      range.offset = size;
      size += (range.end - range.begin + kUnit - 1) / kUnit * kUnit;
    }
    TINE_ASSIGN_OR_RETURN(
        memory_,
        Tensor::Empty({static_cast<int64_t>(size)},
                      {.dtype = DType::kUInt8, .device = Device::Cuda(gpu)}));
    TINE_RETURN_IF_ERROR(torch_cuda::Start());
    // Any stream may still be writing the weights, or using the new memory.
    TINE_RETURN_IF_ERROR(cuda::Synchronize(gpu));
    for (const auto& [storage, range] : ranges_) {
      const auto bytes = static_cast<int64_t>(range.end - range.begin);
      const at::Tensor source =
          at::for_blob(At(storage, range.begin), bytes)
              .options(at::TensorOptions(at::kByte).device(range.device))
              .target_device(range.device)
              .make_tensor();
      ViewInTorch(memory_, At(memory_.raw_data(), range.offset), at::kByte,
                  bytes, 1)
          .copy_(source);
    }
    return cuda::Synchronize(gpu);
  }

  at::Tensor CopyOf(const at::Tensor& weight) const {
    size_t offset = 0;
    if (weight.numel() != 0) {
      const Range& range = ranges_.at(weight.storage().data());
      offset = range.offset + FirstByte(weight) - range.begin;
    }
    return ViewInTorch(memory_, At(memory_.raw_data(), offset),
                       weight.scalar_type(), weight.sizes(), weight.strides())
        .set_requires_grad(weight.requires_grad());
  }

 private:
  // The alignment that cudaMalloc gives, and that kernels may count on.
  static constexpr size_t kUnit = 256;

  // In bytes: `begin` and `end` within the storage, `offset` within the copy.
  struct Range {
    at::Device device = at::kCPU;
    size_t begin = std::numeric_limits<size_t>::max();
    size_t end = 0;
    size_t offset = 0;
  };

  static size_t FirstByte(const at::Tensor& weight) {
    return weight.storage_offset() * weight.itemsize();
  }
  static void* At(const void* base, size_t offset) {
    return static_cast<std::byte*>(const_cast<void*>(base)) + offset;
  }

  // By the storage's address, which tied weights share even after being sent.
  std::map<const void*, Range> ranges_;
  Tensor memory_;
};

absl::StatusOr<TorchWeights> MoveWeights(torch::nn::Module& module,
                                         bool frozen) {
  return Catching([&]() -> absl::StatusOr<TorchWeights> {
    TorchWeights weights;
    std::map<int, TorchWeights> by_gpu;
    for (const auto& [name, weight] : WeightsOf(module)) {
      (IsInTorchsGpuMemory(weight) ? by_gpu[weight.device().index()] : weights)
          .emplace(name, weight);
    }
    for (const auto& [gpu, group] : by_gpu) {
      TINE_ASSIGN_OR_RETURN(TorchWeights copies, CopyWeightsToGpu(group, gpu));
      weights.merge(copies);
    }
    TINE_ASSIGN_OR_RETURN(TorchWeights moved,
                          internal::CopyToSharedMemory(frozen, weights));
    TINE_RETURN_IF_ERROR(UseWeights(module, moved));
    return moved;
  });
}

}  // namespace

absl::StatusOr<at::Tensor> ToTorch(const Tensor& tensor) {
  return Catching([&]() -> absl::StatusOr<at::Tensor> {
    TINE_ASSIGN_OR_RETURN(at::Tensor view, ViewInTorch(tensor));
    if (view.is_cuda()) torch_cuda::JoinStreams(tensor.device().index());
    return view;
  });
}

absl::StatusOr<Tensor> FromTorch(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return absl::InvalidArgumentError("The torch tensor is undefined");
  }
  return Catching([&] { return ViewInTine(tensor, Purpose::kAny); });
}

absl::StatusOr<TorchWeights> ShareWeights(torch::nn::Module& module) {
  return MoveWeights(module, /*frozen=*/false);
}

absl::StatusOr<TorchWeights> FreezeWeights(torch::nn::Module& module) {
  return MoveWeights(module, /*frozen=*/true);
}

absl::StatusOr<TorchWeights> CopyWeightsToGpu(const TorchWeights& weights,
                                              int gpu) {
  return Catching([&]() -> absl::StatusOr<TorchWeights> {
    GpuCopier copier;
    for (const auto& [name, weight] : weights) {
      if (weight.defined()) TINE_RETURN_IF_ERROR(copier.Add(weight));
    }
    TINE_RETURN_IF_ERROR(copier.CopyTo(gpu));
    TorchWeights copies;
    for (const auto& [name, weight] : weights) {
      copies.emplace(name, weight.defined() ? copier.CopyOf(weight) : weight);
    }
    return copies;
  });
}

absl::Status UseWeights(torch::nn::Module& module,
                        const TorchWeights& weights) {
  return Catching([&] {
    const TorchWeights slots = WeightsOf(module);
    TINE_RETURN_IF_ERROR(CheckFit(slots, weights));
    bool frees_gpu_memory = false;
    for (const auto& [name, slot] : slots) {
      frees_gpu_memory = frees_gpu_memory || IsInTorchsGpuMemory(slot);
      slot.set_data(weights.at(name));
    }
    if (frees_gpu_memory) torch_cuda::EmptyCache();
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
    // Resolving makes a copy, which a GPU tensor must not arrive as.
    if (tensor.is_cuda()) TINE_RETURN_IF_ERROR(CheckIsResolved(tensor));
    at::Tensor plain = tensor;
    // Most tensors need none of these operators, and a message may hold
    // hundreds.
    if (state.is_complex || tensor.is_neg() || !std::ranges::is_sorted(order)) {
      plain = tensor.detach().resolve_conj().resolve_neg().permute(order);
      if (state.is_complex) plain = at::view_as_real(plain);
    }
    TINE_ASSIGN_OR_RETURN(state.elements, ViewInTine(plain, Purpose::kSending));
    return state;
  });
}

absl::StatusOr<at::Tensor> Codec<at::Tensor>::TineFromState(
    const internal::TorchState& state) {
  if (!state.elements) return at::Tensor();
  return Catching([&]() -> absl::StatusOr<at::Tensor> {
    const c10::InferenceMode ordinary(false);
    // No stream need wait: a GPU tensor arrives after its sender's work.
    TINE_ASSIGN_OR_RETURN(at::Tensor tensor, ViewInTorch(*state.elements));
    if (state.is_complex ||
        !std::ranges::equal(state.order,
                            std::views::iota(int64_t{0}, tensor.dim()))) {
      if (state.is_complex) tensor = at::view_as_complex(tensor);
      // Autograd treats views specially, so this must not count as one.
      tensor = tensor.permute(state.order).variable_data();
      tensor.unsafeGetTensorImpl()->set_allow_tensor_metadata_change(true);
    }
    return tensor.set_requires_grad(state.requires_grad);
  });
}

}  // namespace tine
