// What a job's results depend on, as the record's job.json holds it.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RECORD_IDENTITY_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RECORD_IDENTITY_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

// The text of job.json for the options' model and settings. Reads the whole
// model, to take its digest.
absl::StatusOr<std::string> DescribeJob(const BatchOptions& options);

// Compares two texts of job.json. Says what differs, such as `use_tanh was
// "true" and is now "false"`, or gives an empty text if nothing does. Fails if
// `stored` is damaged, or of a format that this version does not know.
absl::StatusOr<std::string> DescribeChange(std::string_view stored,
                                           std::string_view current);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_IDENTITY_H_
