#include "tine/launcher/batch/internal/io/digest.h"

#include <sys/stat.h>

#include <cstddef>
#include <ctime>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

#define XXH_STATIC_LINKING_ONLY  // For a state on the stack.
#include "xxhash.h"

namespace tine::internal::batch {
namespace {

class Hasher {
 public:
  Hasher() { XXH3_128bits_reset(&state_); }

  void Add(std::string_view bytes) {
    XXH3_128bits_update(&state_, bytes.data(), bytes.size());
  }
  std::string Finish() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return absl::StrCat(absl::Hex(hash.high64, absl::kZeroPad16),
                        absl::Hex(hash.low64, absl::kZeroPad16));
  }

 private:
  XXH3_state_t state_ = {};
};

std::string StampOf(const struct stat& file) {
  const std::string text =
      absl::StrCat(file.st_size, " ", file.st_ino, " ", file.st_mtim.tv_sec,
                   " ", file.st_mtim.tv_nsec, " ", file.st_ctim.tv_sec, " ",
                   file.st_ctim.tv_nsec);
  return absl::StrCat(absl::Hex(ShortDigest(text), absl::kZeroPad16));
}

}  // namespace

uint64_t ShortDigest(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string DigestOfBytes(std::string_view bytes) {
  Hasher hasher;
  hasher.Add(bytes);
  return hasher.Finish();
}

absl::StatusOr<std::string> DigestOfFile(const std::filesystem::path& path) {
  Hasher hasher;
  TINE_RETURN_IF_ERROR(
      ReadPieces(path, [&](std::string_view piece) { hasher.Add(piece); }));
  return hasher.Finish();
}

absl::StatusOr<std::string> DigestOfTensor(const Tensor& tensor) {
  if (tensor.device() != Device()) {
    return absl::InvalidArgumentError(
        "A batch job's input_tensors and model_tensors must be on the CPU");
  }
  TINE_ASSIGN_OR_RETURN(const Tensor dense, tensor.Contiguous());
  Hasher hasher;
  hasher.Add(absl::StrCat(DTypeName(dense.dtype()), "[",
                          absl::StrJoin(dense.shape(), ","), "]"));
  const std::string_view bytes(static_cast<const char*>(dense.raw_data()),
                               dense.nbytes());
  // In pieces, since a large mapped tensor takes long to come from the disk.
  constexpr size_t kPieceBytes = 1 << 20;
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    hasher.Add(bytes.substr(at, kPieceBytes));
  }
  return hasher.Finish();
}

absl::StatusOr<std::string> DigestOfTensors(
    const std::map<std::string, Tensor>& tensors) {
  Hasher hasher;
  for (const auto& [name, tensor] : tensors) {
    TINE_ASSIGN_OR_RETURN(const std::string digest, DigestOfTensor(tensor));
    hasher.Add(DigestOfBytes(name) + digest);
  }
  return hasher.Finish();
}

absl::StatusOr<std::string> FingerprintOfInput(
    const std::filesystem::path& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return FileError("read", path);
  // A file's times are coarse. One this new could change again and keep them,
  // so it gets no stamp.
  constexpr time_t kCoarsestSeconds = 2;
  const bool settled = file.st_ctime + kCoarsestSeconds < time(nullptr);
  TINE_ASSIGN_OR_RETURN(const std::string digest, DigestOfFile(path));
  return absl::StrCat(digest, ":", settled ? StampOf(file) : "");
}

std::string FingerprintOfOutput(const std::filesystem::path& path,
                                std::string_view bytes) {
  struct stat file{};
  return absl::StrCat(DigestOfBytes(bytes), ":",
                      stat(path.c_str(), &file) == 0 ? StampOf(file) : "");
}

bool HasFingerprint(const std::filesystem::path& path,
                    std::string_view fingerprint) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(fingerprint, ':');
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return false;
  if (StampOf(file) == parts.second) return true;
  const absl::StatusOr<std::string> digest = DigestOfFile(path);
  return digest.ok() && *digest == parts.first;
}

}  // namespace tine::internal::batch
