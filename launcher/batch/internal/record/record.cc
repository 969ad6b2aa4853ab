#include "tine/launcher/batch/internal/record/record.h"

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::batch {

namespace fs = std::filesystem;

// Other shards may be writing partial files now. The locks cannot be asked
// whether they are, since some file systems keep locks local to each machine.
void RemovePartialFilesOf(Shard shard, const Output& output) {
  output.RemovePartialFiles([&](std::optional<uint64_t> digest) {
    return digest ? IsKeyInShard(static_cast<uint32_t>(*digest), shard)
                  : shard.count == 1;
  });
}

Record::Record(const Inputs& inputs, const Output& output, Shard shard,
               RecordFolder folder)
    : inputs_(inputs),
      output_(output),
      shard_(shard),
      folder_(std::move(folder)),
      results_(inputs.size()),
      had_result_(inputs.size()),
      has_failed_(inputs.size()) {}

absl::StatusOr<Record> Record::Open(const Inputs& inputs, const Output& output,
                                    Shard shard, std::string_view job) {
  const auto check_unused = [&] { return output.CheckUnused(); };
  TINE_ASSIGN_OR_RETURN(
      RecordFolder folder,
      RecordFolder::Open({.path = output.record_folder(),
                          .shard = shard,
                          .job = job,
                          .what_to_delete = output.WhatToDelete(),
                          .check_output_unused = check_unused}));
  RemovePartialFilesOf(shard, output);
  Record record(inputs, output, shard, std::move(folder));
  TINE_RETURN_IF_ERROR(record.Load(/*own=*/true));
  return record;
}

// An input may have many entries, in any order. Whichever fits the input and
// the output as they are now is right.
absl::Status Record::Load(bool own) {
  return folder_.log().Scan([&](const LogEntry& entry, LogLocation location) {
    if (IsInShard(entry.name, shard_) != own) return;
    const std::optional<size_t> index = inputs_.Find(entry.name);
    if (!index || IsDone(*index)) return;
    (entry.done ? had_result_ : has_failed_)[*index] = true;
    if (entry.done && inputs_.Matches(*index, entry.input_fingerprint) &&
        (output_.is_merged() ||
         HasFingerprint(output_.FileOf(*index), entry.result))) {
      results_[*index] = location;
    }
  });
}

absl::Status Record::AddResult(size_t index, std::string input_fingerprint,
                               std::string result) {
  TINE_ASSIGN_OR_RETURN(
      results_[index],
      folder_.log().Append({.done = true,
                            .name = inputs_.names[index],
                            .input_fingerprint = std::move(input_fingerprint),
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
  return folder_.log().Append({.name = inputs_.names[index]}).status();
}

absl::StatusOr<bool> Record::Close() {
  if (output_.is_merged()) {
    return folder_.CloseAndMerge([this] { return MergeIfComplete(); });
  }
  TINE_RETURN_IF_ERROR(folder_.Close());
  TINE_RETURN_IF_ERROR(CheckResultsExist());
  return true;
}

absl::Status Record::CheckResultsExist() const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!IsDone(i)) continue;
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    const fs::path file = output_.FileOf(i);
    if (access(file.c_str(), F_OK) == 0) continue;
    if (errno != ENOENT && errno != ENOTDIR) return FileError("find", file);
    return absl::DataLossError(absl::StrCat(
        "Results such as ", Shown(file),
        " were deleted or moved while the job ran. Run the job again"));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Record::MergeIfComplete() {
  if (shard_.count > 1) TINE_RETURN_IF_ERROR(Load(/*own=*/false));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!IsDone(i) && !has_failed_[i]) return false;
  }
  TINE_RETURN_IF_ERROR(
      output_.Merge(results_, folder_.log(), FirstKeyOf(shard_)));
  return true;
}

}  // namespace tine::internal::batch
