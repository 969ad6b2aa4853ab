// Error messages for the file readers, above all the one that says what kind of
// file was given in place of a tensor file.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_DIAGNOSIS_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_DIAGNOSIS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tine::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// How many bytes from the start of a file the functions below need, as `start`.
inline constexpr size_t kDiagnosisBytes = 512;

bool LooksLikeSafetensors(std::string_view start);
bool LooksLikeJsonObject(std::string_view start);

// kDataLoss, naming the kind and the remedy, if the file is of a kind that
// people mistake for a tensor file, such as a pickle. Otherwise OK. It names
// .npy and safetensors files too, so call it only after ruling out the wanted
// kind.
absl::Status RefuseOtherKinds(std::string_view start);

// The kDataLoss error for a file that has `present` bytes and needs `needed`.
absl::Status Truncated(uint64_t present, uint64_t needed);

// Quotes text from a file for an error message, escaped and cut short.
std::string Excerpt(std::string_view text);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_DIAGNOSIS_H_
