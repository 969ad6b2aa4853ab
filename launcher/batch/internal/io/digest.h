// Telling whether a file or a tensor still has the contents that it had.
//
// A digest is XXH3-128 in hex. A file's fingerprint is "DIGEST:STAMP", where
// the stamp stands for its size, inode and times: while that is the same, the
// file need not be read. Records store both, so how they are computed must not
// change.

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

// The XXH3-64 of `bytes`, for the log's checksums and for choosing a shard.
uint64_t ShortDigest(std::string_view bytes);

std::string DigestOfBytes(std::string_view bytes);
absl::StatusOr<std::string> DigestOfFile(const std::filesystem::path& path);
absl::StatusOr<std::string> DigestOfTensor(const Tensor& tensor);
absl::StatusOr<std::string> DigestOfTensors(
    const std::map<std::string, Tensor>& tensors);

// The fingerprint of an input file, all of which it reads.
absl::StatusOr<std::string> FingerprintOfInput(
    const std::filesystem::path& path);
// The fingerprint of a file to which this process has just written `bytes`.
std::string FingerprintOfOutput(const std::filesystem::path& path,
                                std::string_view bytes);

// Whether the file still has the contents that `fingerprint` was made from.
// False if the file cannot be read.
bool HasFingerprint(const std::filesystem::path& path,
                    std::string_view fingerprint);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_DIGEST_H_
