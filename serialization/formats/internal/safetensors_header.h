// Parses and writes the header of a safetensors file: a length, and then JSON
// that says where each tensor lies in the rest of the file.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_SAFETENSORS_HEADER_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_SAFETENSORS_HEADER_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/tensor/dtype.h"
#include "tine/core/tensor/internal/layout.h"

namespace tine::internal {

struct SafetensorsEntry {
  std::string name = {};
  DType dtype = DType::kFloat32;
  DimVector shape = {};
  // The range of bytes that holds the elements, counted from the end of the
  // header.
  size_t begin = 0;
  size_t end = 0;
  // The file's name for the type if there is no DType for it; otherwise unset.
  std::optional<std::string> unknown_type = std::nullopt;
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries = {};
  std::map<std::string, std::string> metadata = {};
  // Where the header ends in the file. Not used in encoding.
  size_t size = 0;
};

// Parses the header of `file`, which is the whole file's contents. Sorts the
// entries by position, and checks that they match their shapes and cover the
// data exactly. An entry of an unknown type becomes a key of the metadata; see
// kUnreadTensorPrefix.
absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(std::string_view file);

// The header's bytes, padded so that the data after them starts on a cache
// line.
absl::StatusOr<std::string> EncodeSafetensorsHeader(
    const SafetensorsHeader& header);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_SAFETENSORS_HEADER_H_
