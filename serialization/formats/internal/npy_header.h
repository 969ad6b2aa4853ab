// Parses and writes the header of an .npy file, which is a Python dict literal
// that describes the array.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_NPY_HEADER_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_NPY_HEADER_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tine/core/tensor/internal/layout.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

struct NpyHeader {
  DType dtype = DType::kFloat32;
  bool big_endian = false;
  bool fortran_order = false;
  DimVector shape = {};
};

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view text);

// The dict for a little-endian, row-major array, without padding.
absl::StatusOr<std::string> EncodeNpyHeader(DType dtype, Dims shape);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_NPY_HEADER_H_
