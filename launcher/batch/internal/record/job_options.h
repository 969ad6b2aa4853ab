// Checks and resolves the options that file jobs and table jobs have in common.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RECORD_JOB_OPTIONS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RECORD_JOB_OPTIONS_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

// An error that names the option, if one is missing or out of range, or if a
// path is a glob pattern or a URL.
absl::Status CheckOptions(const BatchOptions& options);

// The output's path, canonical as far as it exists, with no slash at the end.
absl::StatusOr<std::filesystem::path> ResolveOutput(
    const std::filesystem::path& given);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_JOB_OPTIONS_H_
