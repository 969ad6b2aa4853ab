// The two kinds of output, as the job's parent sees them.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_OUTPUT_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_OUTPUT_H_

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/log.h"

namespace tine::internal::batch {

// Calls block on the disk. An index is that of an input.
class Output {
 public:
  virtual ~Output() = default;

  virtual std::filesystem::path record_folder() const = 0;
  // What a user deletes to start afresh, fit for a message.
  virtual std::string WhatToDelete() const = 0;

  // Fails if a job with no record yet would overwrite something.
  virtual absl::Status CheckUnused() const = 0;
  // Removes what killed writers left. No other run is under way.
  virtual void RemovePartialFiles() const {}

  // The file that the worker writes the result to; empty if it sends it back.
  virtual std::filesystem::path FileOf(size_t /*index*/) const { return {}; }
  // Whether the results reach the output only by Merge.
  virtual bool is_merged() const { return false; }
  // `results` has a place for each input, which is nowhere if it failed.
  virtual absl::Status Merge(const std::vector<LogPlace>& /*results*/,
                             Log& /*log*/) const {
    return absl::OkStatus();
  }
};

// The path is canonical, and the inputs outlive the output. A folder adds to
// `inputs.refused` those that can have no file of their own in it.
absl::StatusOr<std::unique_ptr<Output>> MakeFolderOutput(
    const std::filesystem::path& path, Inputs& inputs);
absl::StatusOr<std::unique_ptr<Output>> MakeJsonLinesOutput(
    const std::filesystem::path& path);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_OUTPUT_H_
