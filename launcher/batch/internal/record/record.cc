#include "tine/launcher/batch/internal/record/record.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/record/identity.h"

namespace tine::internal::batch {

namespace fs = std::filesystem;

Record::Record(const Inputs& inputs, const Output& output, Shard shard,
               JobLocks locks)
    : inputs_(inputs),
      output_(output),
      shard_(shard),
      locks_(std::move(locks)),
      log_(output.record_folder(), shard),
      results_(inputs.size()),
      had_result_(inputs.size()),
      has_failed_(inputs.size()) {}

absl::StatusOr<Record> Record::Open(const Inputs& inputs, const Output& output,
                                    Shard shard, std::string_view job) {
  const fs::path folder = output.record_folder();
  TINE_RETURN_IF_ERROR(MakeFolders(folder));
  TINE_ASSIGN_OR_RETURN(JobLocks locks, JobLocks::Open(folder / "lock"));
  Record record(inputs, output, shard, std::move(locks));
  TINE_RETURN_IF_ERROR(record.Begin(job));
  TINE_RETURN_IF_ERROR(record.Load(/*own=*/true));
  return record;
}

absl::Status Record::Begin(std::string_view job) {
  TINE_RETURN_IF_ERROR(locks_.TakeTurn());
  TINE_RETURN_IF_ERROR(locks_.Claim(shard_));
  TINE_ASSIGN_OR_RETURN(const bool alone, locks_.IsAlone());
  TINE_RETURN_IF_ERROR(CheckJob(job, alone));
  if (alone) output_.RemovePartialFiles();
  return locks_.EndTurn();
}

absl::Status Record::CheckJob(std::string_view job, bool alone) {
  const fs::path path = output_.record_folder() / kJobFileName;
  const std::string remedy = absl::StrCat(". Choose another output, or delete ",
                                          output_.WhatToDelete());
  std::string stored;
  const absl::Status read =
      ReadPieces(path, [&](std::string_view piece) { stored.append(piece); });
  if (!read.ok() && !absl::IsNotFound(read)) return read;

  std::string change = "job.json is missing";
  if (read.ok()) {
    const absl::StatusOr<std::string> found = DescribeChange(stored, job);
    if (!found.ok()) {
      return {
          found.status().code(),
          absl::StrCat(Shown(path), ": ", found.status().message(), remedy)};
    }
    if (found->empty()) return absl::OkStatus();
    change = *found;
  }
  // A first try with the wrong model, which got nothing done, binds no one.
  bool begun = !alone;
  TINE_RETURN_IF_ERROR(log_.Scan(
      [&](const LogEntry& entry, LogPlace /*place*/) { begun |= entry.done; }));
  if (begun) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The output holds the results of another model or other settings: ",
        change, remedy));
  }
  TINE_RETURN_IF_ERROR(output_.CheckUnused());
  // Its failures would pass for this job's, and the first shard would merge.
  TINE_RETURN_IF_ERROR(log_.RemoveScanned());
  return WriteFileAtomically(path, job, {.sync = true});
}

// An input may have many entries, in any order. Whichever fits the input and
// the output as they are now is right.
absl::Status Record::Load(bool own) {
  return log_.Scan([&](const LogEntry& entry, LogPlace place) {
    if (IsInShard(entry.name, shard_) != own) return;
    const std::optional<size_t> index = inputs_.Find(entry.name);
    if (!index || IsDone(*index)) return;
    (entry.done ? had_result_ : has_failed_)[*index] = true;
    if (entry.done && inputs_.Matches(*index, entry.input_mark) &&
        (output_.is_merged() ||
         HasMark(output_.FileOf(*index), entry.result))) {
      results_[*index] = place;
    }
  });
}

absl::Status Record::AddResult(size_t index, std::string input_mark,
                               std::string result) {
  TINE_ASSIGN_OR_RETURN(results_[index],
                        log_.Append({.done = true,
                                     .name = inputs_.names[index],
                                     .input_mark = std::move(input_mark),
                                     .result = std::move(result)}));
  return absl::OkStatus();
}

absl::Status Record::AddFailure(size_t index) {
  // The result of an older input must not pass for this one's.
  const fs::path file = output_.FileOf(index);
  if (had_result_[index] && unlink(file.c_str()) != 0 && errno != ENOENT) {
    return FileError("remove the outdated", file);
  }
  // The shard that merges needs to know that it was tried.
  if (!output_.is_merged() || has_failed_[index]) return absl::OkStatus();
  has_failed_[index] = true;
  return log_.Append({.name = inputs_.names[index]}).status();
}

absl::StatusOr<bool> Record::Close() && {
  // The shard and the turn go together, so of two runs that end at once, the
  // second finds itself alone.
  JobLocks locks = std::move(locks_);
  TINE_RETURN_IF_ERROR(log_.Sync());
  if (!output_.is_merged()) return true;
  TINE_RETURN_IF_ERROR(locks.TakeTurn());
  TINE_ASSIGN_OR_RETURN(const bool alone, locks.IsAlone());
  if (!alone) return false;
  if (shard_.count > 1) TINE_RETURN_IF_ERROR(Load(/*own=*/false));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!IsDone(i) && !has_failed_[i]) return false;
  }
  TINE_RETURN_IF_ERROR(output_.Merge(results_, log_));
  return true;
}

}  // namespace tine::internal::batch
