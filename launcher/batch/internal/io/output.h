// The output of a job over files or tensors, as the job's parent sees it: a
// folder of .npy files that the workers write, or one JSON Lines file.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_OUTPUT_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_OUTPUT_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/log.h"

namespace tine::internal::batch {

// Every `index` is a position in Inputs. Calls block on the disk.
class Output {
 public:
  virtual ~Output() = default;

  virtual std::filesystem::path record_folder() const = 0;
  // What a user deletes to start afresh, for error messages.
  virtual std::string WhatToDelete() const = 0;

  // Fails if a job with no record yet would overwrite something.
  virtual absl::Status CheckUnused() const = 0;
  // Removes the partial files that killed writers left, if `is_ours` accepts
  // the ShortDigest of their input's name, or the key in a merge's tag. A file
  // with no tag has neither.
  virtual void RemovePartialFiles(
      absl::FunctionRef<bool(std::optional<uint64_t>)> /*is_ours*/) const {}

  // The file that a worker writes the input's result to. Empty if the worker
  // sends the result back instead.
  virtual std::filesystem::path FileOf(size_t /*index*/) const { return {}; }
  // Whether the results reach the output only by Merge.
  virtual bool is_merged() const { return false; }
  // Writes the output from the log. `results` has a location for each input,
  // whose size is 0 if the input failed. `key` is as for PartialTagOfMerge.
  virtual absl::Status Merge(const std::vector<LogLocation>& /*results*/,
                             Log& /*log*/, uint32_t /*key*/) const {
    return absl::OkStatus();
  }
};

// The text in a partial file's name that tells which input it is the result of.
std::string PartialTagOf(std::string_view input_name);
// The same for the single file `output`. `key` is one that the merging shard
// owns, so that just one shard of any later run takes a leftover for its own.
std::string PartialTagOfMerge(const std::filesystem::path& output,
                              uint32_t key);

// `path` is canonical, and `inputs` outlives the output. MakeFolderOutput adds
// to `inputs.refused` the inputs that can have no file of their own.
absl::StatusOr<std::unique_ptr<Output>> MakeFolderOutput(
    const std::filesystem::path& path, Inputs& inputs);
absl::StatusOr<std::unique_ptr<Output>> MakeJsonLinesOutput(
    const std::filesystem::path& path);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_OUTPUT_H_
