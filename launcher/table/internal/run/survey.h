// A job's first pass. It finds damage before any work is spent, and tells the
// monitor the shard's total and how much of that is already done.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RUN_SURVEY_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RUN_SURVEY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/cells/cells.h"
#include "tine/launcher/table/internal/run/job.h"

namespace tine::internal::table {

struct Survey {
  int64_t all_rows = 0;      // Of all shards.
  int64_t pending_rows = 0;  // Of this shard, readable and without a result.
  // The type that the ids have everywhere, or else utf8. Null without ids.
  TypePtr id_type = nullptr;
};

// kNotFound if the input has no rows.
absl::StatusOr<Survey> SurveyInput(const Job& job);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RUN_SURVEY_H_
