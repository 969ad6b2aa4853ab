// Converts a tensor's elements to and from the form in which .npy and
// safetensors files store them: dense and little-endian.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_ELEMENTS_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_ELEMENTS_H_

#include <bit>
#include <cstddef>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

static_assert(std::endian::native == std::endian::little,
              "Tensor files are used without swapping their bytes");

using ByteSink = absl::FunctionRef<absl::Status(std::string_view)>;

// Gives `sink` the tensor's elements in row-major order, copying a few MiB at a
// time if they are not contiguous. Fails unless the tensor is on the CPU.
absl::Status WriteElements(const Tensor& tensor, ByteSink sink);

// Turns each nonzero byte into 1. NumPy takes any nonzero byte for true, but a
// C++ bool must be 0 or 1.
void NormalizeBools(void* bools, size_t count);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_ELEMENTS_H_
