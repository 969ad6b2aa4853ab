#include "tine/launcher/batch/internal/record/record_folder.h"

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/record/identity.h"

namespace tine::internal::batch {
namespace {

std::string Remedy(const RecordFolder::Options& options) {
  return ". Choose another output, or delete " + options.what_to_delete;
}

// How the stored job.json differs from this job's; empty if it does not.
absl::StatusOr<std::string> CompareWithJobFile(
    const RecordFolder::Options& options) {
  const std::filesystem::path path = options.path / kJobFileName;
  std::string stored;
  const absl::Status read =
      ReadPieces(path, [&](std::string_view piece) { stored.append(piece); });
  if (absl::IsNotFound(read)) return "job.json is missing";
  TINE_RETURN_IF_ERROR(read);
  absl::StatusOr<std::string> change = DescribeChange(stored, options.job);
  if (change.ok()) return change;
  return absl::Status(change.status().code(),
                      absl::StrCat(Shown(path), ": ", change.status().message(),
                                   Remedy(options)));
}

}  // namespace

absl::StatusOr<RecordFolder> RecordFolder::Open(const Options& options) {
  TINE_RETURN_IF_ERROR(MakeFolders(options.path));
  TINE_ASSIGN_OR_RETURN(JobLocks locks, JobLocks::Open(options.path / "lock"));
  RecordFolder folder(std::move(locks), Log(options.path, options.shard));
  TINE_RETURN_IF_ERROR(folder.locks_.LockRecord());
  TINE_RETURN_IF_ERROR(folder.locks_.LockShard(options.shard));
  TINE_RETURN_IF_ERROR(folder.CheckJob(options));
  TINE_RETURN_IF_ERROR(folder.locks_.UnlockRecord());
  return folder;
}

absl::Status RecordFolder::CheckJob(const Options& options) {
  TINE_ASSIGN_OR_RETURN(const std::string change, CompareWithJobFile(options));
  if (change.empty()) return absl::OkStatus();
  const absl::Status unused = CheckUnused(options, change);
  // Where locks are local to each machine, another shard may have begun this
  // job meanwhile. What the check found is then that shard's, and must stay.
  TINE_ASSIGN_OR_RETURN(const std::string now, CompareWithJobFile(options));
  if (now.empty()) return absl::OkStatus();
  TINE_RETURN_IF_ERROR(unused);
  // An earlier run's failures would pass for this job's, and the first shard to
  // end would merge too soon.
  TINE_RETURN_IF_ERROR(log_.RemoveScanned());
  return WriteFileAtomically(options.path / kJobFileName, options.job,
                             {.sync = true});
}

absl::Status RecordFolder::CheckUnused(const Options& options,
                                       std::string_view change) {
  // An earlier run that has no results, such as a first try with the wrong
  // model, does not tie the output to its model.
  TINE_ASSIGN_OR_RETURN(const bool alone, locks_.IsAlone());
  bool begun = !alone;
  TINE_RETURN_IF_ERROR(
      log_.Scan([&](const LogEntry& entry, LogLocation /*location*/) {
        begun |= entry.done;
      }));
  if (!begun) return options.check_output_unused();
  return absl::FailedPreconditionError(absl::StrCat(
      "The output holds the results of another model or other settings: ",
      change, Remedy(options)));
}

absl::Status RecordFolder::Flush() {
  TINE_RETURN_IF_ERROR(locks_.CheckFileInPlace());
  return log_.Flush();
}

absl::Status RecordFolder::Close() {
  const JobLocks locks = std::move(locks_);
  TINE_RETURN_IF_ERROR(log_.Sync());
  return locks.CheckFileInPlace();
}

absl::StatusOr<bool> RecordFolder::CloseAndMerge(
    absl::FunctionRef<absl::StatusOr<bool>()> merge) {
  // The shard's lock and the record's are released together on return, so of
  // two runs that end at once, the second finds itself alone.
  JobLocks locks = std::move(locks_);
  TINE_RETURN_IF_ERROR(log_.Sync());
  TINE_RETURN_IF_ERROR(locks.CheckFileInPlace());
  TINE_RETURN_IF_ERROR(locks.LockRecord());
  TINE_ASSIGN_OR_RETURN(const bool alone, locks.IsAlone());
  if (!alone) return false;
  return merge();
}

}  // namespace tine::internal::batch
