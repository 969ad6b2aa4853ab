// Lists the inputs of a job over files or tensors.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/batch/internal/io/archive.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

// The inputs of all shards, in order of name. They are files, tensors in
// memory, or the members of archives. Every `index` is a position in `names`.
struct Inputs {
  bool are_in_archives() const { return !archives.empty(); }
  bool are_files() const { return !folder.empty() && !are_in_archives(); }
  size_t size() const { return names.size(); }

  // The index of the input with this name, if there is one.
  std::optional<size_t> Find(std::string_view name) const;
  // The name without a file's extension. The result's file is named after it.
  std::string_view StemOf(size_t index) const;
  // For an input in an archive: the archive's path, and the member's name.
  std::pair<std::filesystem::path, std::string> MemberOf(size_t index) const;
  // Whether the input's contents are those that `fingerprint` was made from.
  bool Matches(size_t index, std::string_view fingerprint) const;

  // A file's name is its path from `folder`, which is canonical. A member of an
  // archive in `folder` is named as if the archive were a subfolder.
  std::vector<std::string> names = {};
  std::filesystem::path folder = {};
  std::vector<Tensor> tensors =
      {};  // One for each name, if they are in memory.
  // The path of each archive, by what its members' names start with, such as
  // "sub/part1.npz/". That is empty if the options name the archive itself.
  std::map<std::string, std::filesystem::path> archives = {};
  // One for each name, if they are in a folder of archives: "sub/part1/a".
  std::vector<std::string> member_stems = {};
  mutable LastArchive last_archive = {};

  // The errors of the inputs that fail without being run, by index.
  std::map<size_t, absl::Status> refused = {};
  // As BatchReport::skipped_files.
  std::map<std::string, int64_t> skipped = {};
};

// Lists what the options name, leaving out the job's `output`, which is a
// canonical path. Looks into .npz files, and the archives in a folder, only if
// the job `takes_tensors`. kNotFound if there are no inputs.
absl::StatusOr<Inputs> ListInputs(const BatchOptions& options,
                                  const std::filesystem::path& output,
                                  bool takes_tensors = false);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_
