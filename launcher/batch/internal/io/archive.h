// Files that hold several inputs by name: .npz and safetensors. Calls block on
// the disk. Not thread-safe.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_ARCHIVE_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_ARCHIVE_H_

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/formats/safetensors.h"

namespace tine::internal::batch {

// Whether a file's name ends in ".npz", or in that or ".safetensors", in any
// case.
bool IsNpzName(std::string_view name);
bool IsArchiveName(std::string_view name);

// The errors of the tensors that ReadSafetensors left out of `file` for their
// type, by name. They are inputs too, and fail.
std::map<std::string, absl::Status> UnreadTensorsOf(const TensorFile& file);

// An open archive. A member is one of its tensors.
class Archive {
 public:
  // Reads the list of members, and none of their elements.
  static absl::StatusOr<std::unique_ptr<Archive>> Open(
      const std::filesystem::path& path);

  virtual ~Archive() = default;

  // In order. An .npz file's "a.npy" is the member "a".
  virtual std::vector<std::string> MemberNames() const = 0;
  // The names of the visible files in an .npz file that are not arrays.
  virtual std::vector<std::string> OtherFiles() const { return {}; }

  // Identifies the member's contents, for the record.
  virtual absl::StatusOr<std::string> Fingerprint(
      const std::string& member) const = 0;
  // A private, writable copy of the member.
  virtual absl::StatusOr<Tensor> Read(const std::string& member) const = 0;
};

// Keeps the last archive open. Inputs come in order of name, so a process
// seldom opens an archive twice, and holds one descriptor however many there
// are.
class LastArchive {
 public:
  // The result is valid until the next call.
  absl::StatusOr<const Archive*> Open(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  std::unique_ptr<Archive> archive_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_ARCHIVE_H_
