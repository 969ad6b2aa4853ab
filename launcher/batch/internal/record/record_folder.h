// The folder in which a job records its progress: the lock file, job.json and
// the logs. It knows nothing of what the items are, so file jobs and table jobs
// both use it. docs/batch.md gives the format.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_FOLDER_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_FOLDER_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

// Holds one shard's lock until Close or destruction. Calls block on the disk.
// Not thread-safe.
class RecordFolder {
 public:
  struct Options {
    std::filesystem::path path;
    Shard shard;
    // The text of job.json, from DescribeJob.
    std::string_view job;
    // What a user deletes to start afresh, for error messages.
    std::string what_to_delete;
    // Called if the job is new. Fails if the job would overwrite something.
    absl::FunctionRef<absl::Status()> check_output_unused;
  };

  // Creates the folder if need be, and locks the shard.
  //   kUnavailable: another run has locked some of the shard.
  //   kFailedPrecondition: the record has results of another model or settings.
  static absl::StatusOr<RecordFolder> Open(const Options& options);

  // The entries of all runs, and where this run appends its own.
  Log& log() { return log_; }

  // Writes the appended entries. Fails if the folder has been deleted or
  // replaced since Open, as the results so far are then lost.
  absl::Status Flush();

  // Waits for the entries to reach the disk, and unlocks the shard. Only log()
  // may be used after this or CloseAndMerge.
  absl::Status Close();

  // Like Close, for an output that one shard assembles from all the logs. If no
  // other run is under way, it calls `merge`, during which none can begin.
  // `merge` returns false if some shard has yet to run, and otherwise writes
  // the output. The result is whether the output was written.
  absl::StatusOr<bool> CloseAndMerge(
      absl::FunctionRef<absl::StatusOr<bool>()> merge);

 private:
  RecordFolder(JobLocks locks, Log log)
      : locks_(std::move(locks)), log_(std::move(log)) {}

  // Accepts or refuses the stored job.json, or writes it for a new job.
  absl::Status CheckJob(const Options& options);
  // Fails unless a new job may take the output. `change` is how the stored
  // job.json differs, for the message.
  absl::Status CheckUnused(const Options& options, std::string_view change);

  JobLocks locks_;
  Log log_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_FOLDER_H_
