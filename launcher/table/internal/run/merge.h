// A job's last pass: writes the output from the entries of all shards, with the
// input's ids and in its order.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RUN_MERGE_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RUN_MERGE_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/run/job.h"
#include "tine/launcher/table/internal/run/survey.h"

namespace tine::internal::table {

// Returns false, and writes nothing, if another shard has rows yet to try.
// kAborted if the input has changed since the survey.
absl::StatusOr<bool> MergeIfComplete(const Job& job, const Survey& survey);

// Whether `output` is, unchanged, what a merge wrote when no row had a result.
// Such a file holds no work, so a job with another model may replace it.
bool HoldsOnlyErrors(const std::filesystem::path& output);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RUN_MERGE_H_
