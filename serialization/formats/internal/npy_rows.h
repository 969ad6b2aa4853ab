// Reading and writing an .npy file a few rows at a time. Errors leave it to the
// caller to name the path.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_NPY_ROWS_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_NPY_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/formats/internal/input_file.h"
#include "tine/serialization/formats/internal/npy_header.h"

namespace tine::internal {

struct NpyArray {
  NpyHeader header;
  size_t offset = 0;  // Of the first element in the file.
};

// Reads the header, and checks that the file is as long as that says.
absl::StatusOr<NpyArray> FindNpyArray(const InputFile& file);

// `count` rows, at least one, which the array has. The tensor is as ReadNpy's.
absl::StatusOr<Tensor> ReadNpyRows(const InputFile& file, const NpyArray& array,
                                   int64_t first, int64_t count);

// What comes before the elements of a little-endian, row-major array.
absl::StatusOr<std::string> EncodeNpyStart(DType dtype, Dims shape);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_NPY_ROWS_H_
