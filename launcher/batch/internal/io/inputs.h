// Lists the inputs of a job over files or tensors.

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

// The inputs of all shards, in order of name.
struct Inputs {
  bool are_files() const { return !folder.empty(); }
  size_t size() const { return names.size(); }

  // The index of the input with this name, if there is one.
  std::optional<size_t> Find(std::string_view name) const;
  // Whether the input's contents are those that `fingerprint` was made from.
  bool Matches(size_t index, std::string_view fingerprint) const;

  // A file's name is its path from `folder`, which is canonical.
  std::vector<std::string> names = {};
  std::filesystem::path folder = {};
  std::vector<Tensor> tensors = {};  // One for each name, if there's no folder.
  // The errors of the inputs that fail without being run, by index.
  std::map<size_t, absl::Status> refused = {};
};

// Lists what the options name, leaving out the job's `output`, which is a
// canonical path. kNotFound if there are no inputs.
absl::StatusOr<Inputs> ListInputs(const BatchOptions& options,
                                  const std::filesystem::path& output);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_INPUTS_H_
