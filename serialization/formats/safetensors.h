// Reading and writing safetensors files: named tensors, and text about them.
//
//   absl::StatusOr<tine::TensorFile> model = tine::ReadSafetensors(path);
//   if (!model.ok()) return model.status();
//   tine::Launch(context, &Forward, *model, input);  // No copy of the weights.
//
// All these calls are thread-safe, and those with a path block on the disk.
//
// Errors:
//   kDataLoss: the file is damaged, or of another kind; the message says which.
//   kUnimplemented: a tensor has a type that DType lacks.
//   kResourceExhausted: past the limit below, or those of tensor.h.

#ifndef TINE_SERIALIZATION_FORMATS_SAFETENSORS_H_
#define TINE_SERIALIZATION_FORMATS_SAFETENSORS_H_

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"

namespace tine {

// The format's own limit on a file's JSON header. It holds for an index too.
inline constexpr size_t kMaxSafetensorsHeaderBytes = 100'000'000;

// A tensor whose type has no DType, such as a complex or 4-bit one, is left out
// of `tensors`. In its place, `metadata` has a key of this prefix and its name,
// whose value is its type and shape, such as "C64[2, 3]". So that no tensor is
// lost unnoticed, WriteSafetensors refuses a file until such keys are erased. A
// file that has only such tensors is kUnimplemented.
inline constexpr std::string_view kUnreadTensorPrefix = "tine.unread:";

struct TensorFile {
  std::map<std::string, Tensor> tensors = {};
  std::map<std::string, std::string> metadata = {};

  static constexpr auto kTineFields =
      std::tuple(&TensorFile::tensors, &TensorFile::metadata);
};

// Reads a safetensors file, or all the shards that the JSON index at `path`
// names. The tensors are contiguous, read-only views of one mapping of each
// file, and reach other processes as its descriptor. Those that the file does
// not align are copied once, and shared likewise.
//
// While they live, the file may be deleted or replaced, as WriteSafetensors
// does, but not overwritten in place: they would change, or raise SIGBUS.
absl::StatusOr<TensorFile> ReadSafetensors(const std::filesystem::path& path);

// Copies private, writable tensors out of a whole file's bytes.
absl::StatusOr<TensorFile> ParseSafetensors(std::string_view bytes);

// Writes CPU tensors of any strides. Names and metadata must be UTF-8. The file
// appears, or replaces the old one, only once it is whole.
absl::Status WriteSafetensors(const std::filesystem::path& path,
                              const TensorFile& file);

}  // namespace tine

#endif  // TINE_SERIALIZATION_FORMATS_SAFETENSORS_H_
