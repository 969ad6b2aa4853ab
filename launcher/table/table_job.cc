#include "tine/launcher/table/table_job.h"

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/record/identity.h"
#include "tine/launcher/batch/internal/record/job_options.h"
#include "tine/launcher/batch/internal/record/record.h"
#include "tine/launcher/batch/internal/record/record_folder.h"
#include "tine/launcher/batch/internal/run/dispatcher.h"
#include "tine/launcher/batch/internal/run/job_monitor.h"
#include "tine/launcher/table/internal/read/table_input.h"
#include "tine/launcher/table/internal/record/row_log.h"
#include "tine/launcher/table/internal/run/job.h"
#include "tine/launcher/table/internal/run/merge.h"
#include "tine/launcher/table/internal/run/pending_rows.h"
#include "tine/launcher/table/internal/run/survey.h"
#include "tine/launcher/table/internal/write/result_columns.h"
#include "tine/launcher/table/internal/write/writer.h"

namespace tine::internal::table {
namespace {

constexpr int64_t kDefaultMaxInitialFailures = 100;

// The two settings also keep a table job and a job over files out of each
// other's record.
absl::StatusOr<std::string> DescribeTableJob(BatchOptions options) {
  options.settings["table.format"] = "1";
  options.settings["table.columns"] = absl::StrJoin(options.columns, ",");
  return batch::DescribeJob(options);
}

absl::Status RunShard(const Context& context, const BatchOptions& options,
                      const TableFunction& process, const Call& setup,
                      const batch::Preparation* preparation, Shard shard,
                      batch::JobMonitor& monitor) {
  TINE_ASSIGN_OR_RETURN(const OutputFormat format,
                        OutputFormatOf(options.output));
  if (options.id_column == kErrorColumn) {
    return absl::InvalidArgumentError(
        "The id column is named \"error\", as is one that the job adds. Rename "
        "it");
  }
  TINE_ASSIGN_OR_RETURN(const std::filesystem::path path,
                        batch::ResolveOutput(options.output));
  // Only for its checks and the record's place, which suit any single file.
  TINE_ASSIGN_OR_RETURN(const auto output, batch::MakeJsonLinesOutput(path));
  TINE_ASSIGN_OR_RETURN(const TableInput input, ListTableInput(options, path));
  monitor.SetSkippedFiles(input.skipped);
  TINE_RETURN_IF_ERROR(CheckColumns(input));
  TINE_ASSIGN_OR_RETURN(const std::string identity, DescribeTableJob(options));
  const auto check_unused = [&] {
    return HoldsOnlyErrors(path) ? absl::OkStatus() : output->CheckUnused();
  };
  TINE_ASSIGN_OR_RETURN(
      batch::RecordFolder record,
      batch::RecordFolder::Open({.path = output->record_folder(),
                                 .shard = shard,
                                 .job = identity,
                                 .what_to_delete = output->WhatToDelete(),
                                 .check_output_unused = check_unused}));
  batch::RemovePartialFilesOf(shard, *output);

  RowLog log(record.log());
  ResultColumns columns(format, options.id_column, output->WhatToDelete());
  const Job job = {input, path, format, shard, log, columns, monitor};
  TINE_ASSIGN_OR_RETURN(const Survey survey, SurveyInput(job));
  PendingRows pending(job, process, record, survey.pending_rows);
  TINE_RETURN_IF_ERROR(batch::RunBatches(context, options, setup, pending,
                                         monitor, preparation));
  TINE_ASSIGN_OR_RETURN(const bool written, record.CloseAndMerge([&] {
    return MergeIfComplete(job, survey);
  }));
  monitor.SetAwaitsOtherShards(!written);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BatchReport> RunJob(const Context& context,
                                   const BatchOptions& options,
                                   const TableFunction& process,
                                   const Call& setup,
                                   const batch::Preparation* preparation) {
  TINE_RETURN_IF_ERROR(batch::CheckOptions(options));
  TINE_ASSIGN_OR_RETURN(const Shard shard, options.shard
                                               ? *options.shard
                                               : ShardFromEnvironment());
  batch::JobMonitor monitor(options, shard, kDefaultMaxInitialFailures);
  return monitor.Finish(
      RunShard(context, options, process, setup, preparation, shard, monitor));
}

}  // namespace tine::internal::table
