// Telling whether a file or a tensor still has the contents that it had.
//
// A digest is XXH3-128 in hex. A file's mark is "DIGEST:STAMP", where the stamp
// stands for its size, inode and times: while that is the same, the file need
// not be read. Both are stored, so neither may change.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_DIGEST_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_DIGEST_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal::batch {

// XXH3-64.
uint64_t ShortDigest(std::string_view bytes);

std::string DigestOfBytes(std::string_view bytes);
absl::StatusOr<std::string> DigestOfFile(const std::filesystem::path& path);
absl::StatusOr<std::string> DigestOfTensor(const Tensor& tensor);
absl::StatusOr<std::string> DigestOfTensors(
    const std::map<std::string, Tensor>& tensors);

// Reads the file.
absl::StatusOr<std::string> MarkOfInput(const std::filesystem::path& path);
// For a file to which this process has just written `bytes`.
std::string MarkOfOutput(const std::filesystem::path& path,
                         std::string_view bytes);

// False too if the file cannot be read.
bool HasMark(const std::filesystem::path& path, std::string_view mark);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_DIGEST_H_
