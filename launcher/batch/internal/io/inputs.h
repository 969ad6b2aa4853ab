// Finding a job's inputs.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

// The record's name in an output folder, and the file that shows it was begun.
inline constexpr std::string_view kRecordName = ".tine-batch";
inline constexpr std::string_view kJobFileName = "job.json";

// The inputs of all shards, in order of name.
struct Inputs {
  bool are_files() const { return !folder.empty(); }
  size_t size() const { return names.size(); }

  std::optional<size_t> Find(std::string_view name) const;
  // Whether the input's contents are those that `mark` was made from.
  bool Matches(size_t index, std::string_view mark) const;

  // A file's name is its path from `folder`, which is canonical.
  std::vector<std::string> names = {};
  std::filesystem::path folder = {};
  std::vector<Tensor> tensors = {};  // One for each name, if there's no folder.
  // Those that fail without being run, by index.
  std::map<size_t, absl::Status> refused = {};
};

// `output` is canonical, and is never listed. Finding nothing is an error.
absl::StatusOr<Inputs> ListInputs(const BatchOptions& options,
                                  const std::filesystem::path& output);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_
