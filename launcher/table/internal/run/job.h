// What the three passes of a table job's parent share. Each reads the whole
// input: the survey counts its rows, PendingRows runs those that have no
// result, and the merge writes the output.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RUN_JOB_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RUN_JOB_H_

#include <filesystem>

#include "tine/launcher/batch/internal/run/job_monitor.h"
#include "tine/launcher/batch/shard.h"
#include "tine/launcher/table/internal/read/table_input.h"
#include "tine/launcher/table/internal/record/row_log.h"
#include "tine/launcher/table/internal/write/result_columns.h"
#include "tine/launcher/table/internal/write/writer.h"

namespace tine::internal::table {

struct Job {
  const TableInput& input;
  const std::filesystem::path& output;
  OutputFormat format;
  Shard shard;
  RowLog& log;
  ResultColumns& columns;
  batch::JobMonitor& monitor;
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RUN_JOB_H_
