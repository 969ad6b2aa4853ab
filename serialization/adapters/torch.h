// libtorch's tensors and modules. Including this makes torch::Tensor sendable
// (see codec.h), so Share, Freeze and Serialize take it too.
//
//   absl::StatusOr<tine::TorchWeights> weights = tine::FreezeWeights(*net);
//   tine::LaunchPool(context, {}, &Setup, *weights);
//   // In Setup, with a new Net: tine::UseWeights(*net, weights);
//
// As with tine::Tensor, a shared tensor arrives as the same memory and a
// private one as a copy. It keeps its dtype, requires_grad and the order of its
// dimensions in memory, but not its gradient. One that autograd computed is
// refused: detach() it.
//
// A CUDA tensor is never copied. It arrives as the same memory, after the work
// on the sending thread's current streams, libtorch's and tine's. CUDA cannot
// lend the memory of cudaMallocAsync that way, nor much of expandable segments,
// and sending it is kFailedPrecondition. Send ToTorch(FromTorch(t)->Clone()),
// or call FreezeWeights.
//
// libtorch has no read-only tensors. Writing to one whose memory is frozen, or
// is a safetensors file, raises SIGSEGV. A GPU's memory is never frozen.
//
// Nothing here throws. Moving weights waits for the GPU, and so do dropping a
// GPU view that ToTorch made, and the first call under a side stream. All is
// thread-safe, while no other thread uses the module.

#ifndef TINE_SERIALIZATION_ADAPTERS_TORCH_H_
#define TINE_SERIALIZATION_ADAPTERS_TORCH_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ATen/core/Tensor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/codec.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace tine {

// Views of the same memory, which they keep alive; do not resize either side.
// FromTorch gives a shared tensor if the memory is that of one.
//
// On a GPU, the current stream of the side that gets the view waits for the
// work on the other side's. If those streams differ, dropping the last view
// from FromTorch waits for the GPU, since libtorch would reuse the memory at
// once.
//
// kUnimplemented: the tensor is sparse, quantized or nested, or has a type,
// strides or a device that the other side lacks.
absl::StatusOr<at::Tensor> ToTorch(const Tensor& tensor);
absl::StatusOr<Tensor> FromTorch(const at::Tensor& tensor);

// A module's parameters and buffers, by their dotted names.
using TorchWeights = std::map<std::string, at::Tensor>;

// Moves the module's parameters and buffers into shared memory, as Share and
// Freeze do, and returns them. The module goes on using them, and sending them
// copies nothing. Tied weights stay tied. Call eval() on a frozen module: in
// training, a batch norm writes to its buffers.
//
// Weights on a GPU stay on it. Both calls move them as CopyWeightsToGpu does,
// unless they are tine's already, and leave them writable.
absl::StatusOr<TorchWeights> ShareWeights(torch::nn::Module& module);
absl::StatusOr<TorchWeights> FreezeWeights(torch::nn::Module& module);

// Copies weights from any device into one allocation of tine's on that GPU,
// which can be sent whichever allocator libtorch uses. They keep their strides,
// and tied ones stay tied.
absl::StatusOr<TorchWeights> CopyWeightsToGpu(const TorchWeights& weights,
                                              int gpu);

// Points the module's parameters and buffers at `weights`, without copying.
// Each keeps its own requires_grad, and optimizers that hold it stay valid.
//
// A module on the CPU may be given weights on a GPU, and is then on that GPU.
// If the module had GPU weights of its own, this empties libtorch's cache,
// which would keep their memory from other processes.
//
// kInvalidArgument, with the module unchanged: a name is missing or extra, a
// shape, dtype or device differs, or weights that the module ties are not
// equal.
absl::Status UseWeights(torch::nn::Module& module, const TorchWeights& weights);

namespace internal {

struct TorchState {
  // Absent for an undefined tensor. Its dimensions are in their order in
  // memory, and a complex number is a last one of size 2.
  std::optional<Tensor> elements = std::nullopt;
  // The permutation that gives the dimensions their own order again.
  std::vector<int64_t> order = {};
  bool is_complex = false;
  bool requires_grad = false;

  static constexpr auto kTineFields =
      std::tuple(&TorchState::elements, &TorchState::order,
                 &TorchState::is_complex, &TorchState::requires_grad);
};

}  // namespace internal

template <>
struct Codec<at::Tensor> {
  static absl::StatusOr<internal::TorchState> TineGetState(
      const at::Tensor& tensor);
  static absl::StatusOr<at::Tensor> TineFromState(
      const internal::TorchState& state);
};

}  // namespace tine

#endif  // TINE_SERIALIZATION_ADAPTERS_TORCH_H_
