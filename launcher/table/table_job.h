// Runs a model over the rows of a table in a pool, and writes one table of
// results. It is RunBatchJob (see batch.h) for rows: a bad row fails alone, and
// the same call resumes after any interruption. Depend on @tine//:table_job.
//
//   absl::StatusOr<Model> Load(std::string path);
//   absl::StatusOr<std::shared_ptr<arrow::RecordBatch>> Embed(
//       Model& model, std::shared_ptr<arrow::RecordBatch> rows);
//
//   return tine::PrintBatchReport(tine::RunTableJob(
//       context,
//       {.inputs = "in.csv", .output = "out.parquet", .model_files = {path},
//        .id_column = "id", .columns = {"text"}},
//       &Embed, &Load, path));

#ifndef TINE_LAUNCHER_TABLE_TABLE_JOB_H_
#define TINE_LAUNCHER_TABLE_TABLE_JOB_H_

#include "absl/status/statusor.h"
#include "tine/launcher/batch/batch.h"  // IWYU pragma: export
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/launcher/table/internal/table_function.h"
#include "tine/launcher/table/limits.h"         // IWYU pragma: export
#include "tine/serialization/adapters/arrow.h"  // IWYU pragma: export

namespace tine {
namespace internal::table {

absl::StatusOr<BatchReport> RunJob(
    const Context& context, const BatchOptions& options,
    const TableFunction& process, const Call& setup,
    const batch::Preparation* preparation = nullptr);

}  // namespace internal::table

// RunTableJob(context, options, process, setup, arguments...) blocks until each
// row has a result or has failed. It is thread-safe.
//
// `options.inputs` is a .parquet, .csv, .tsv, .jsonl, .arrow or .npy file, or a
// folder of them. `options.output` is one .parquet, .jsonl or .npy file.
//
// `setup(arguments...)` runs once in each worker, as for LaunchPool.
//
// `process` takes what `setup` returned, if anything, and then 1 to
// `batch_size` rows as a std::shared_ptr<arrow::RecordBatch>. They have
// `options.columns` in that order, or every column if that is empty. It returns
// a record batch, with or without absl::StatusOr, that has one row for each row
// and the same columns and types in every call. The job adds the id column.
//
// What a column arrives as never depends on the other rows:
//   Parquet, Arrow: the file's type, but a dictionary arrives as its values,
//     any text as utf8 and any bytes as binary. Cells may be null.
//   CSV, TSV: utf8, never null, as written: "0007", "NULL", "1e5", "[1, 2]".
//   JSON Lines: utf8 too. A string is its contents, and any other value is its
//     JSON text, such as "1e5", "true" or "[[1,2],[3,4]]". A null or absent
//     value is null.
//   .npy: one column of numbers, or of nested fixed-size lists of them. It has
//     the name in `columns` if that holds exactly one, and else "values".
// So a function that wants numbers from a text file parses them, with
// arrow::json::ArrayFromJSONString for one.
//
// If a call fails, throws, crashes or times out, its halves are run again,
// until the rows at fault fail alone. A failed row keeps its place in the
// output, with nulls and a message in the column "error", or with NaN in an
// .npy file. The next run tries it again, along with the rows that changed.
//
// Errors are those of RunBatchJob, and:
//   kInvalidArgument: a column is missing, or the output cannot hold the
//     function's columns. An .npy file holds one, of numbers of one shape.
//   kDataLoss: an input is damaged beyond a single row.
template <typename Process, typename Setup>
  requires(!internal::kIsPreparer<Process>)
absl::StatusOr<BatchReport> RunTableJob(const Context& context,
                                        const BatchOptions& options,
                                        Process process, Setup setup,
                                        TINE_ARGUMENTS(Setup, 0)) {
  const auto arguments = internal::WriterOf(TINE_FORWARDED_ARGUMENTS);
  return internal::table::RunJob(
      context, options,
      internal::table::MakeTableFunction<ResultOf<Setup>>(process),
      internal::MakeCall<internal::KeepResultAsState>(setup, arguments));
}

// The same in two stages; see preparer.h in batch/. The preparing function is
// like `process` above, and `process` then takes the rows that it returned.
template <typename Prepare, typename PreparingState, typename Process,
          typename Setup>
absl::StatusOr<BatchReport> RunTableJob(
    const Context& context, const BatchOptions& options,
    const Preparer<Prepare, PreparingState>& preparer, Process process,
    Setup setup, TINE_ARGUMENTS(Setup, 0)) {
  using internal::table::MakeTableFunction;
  const auto arguments = internal::WriterOf(TINE_FORWARDED_ARGUMENTS);
  const internal::batch::Preparation preparation =
      internal::table::MakePreparation(
          preparer.SetupCall(), MakeTableFunction<ResultOf<Setup>>(process));
  return internal::table::RunJob(
      context, options, MakeTableFunction<PreparingState>(preparer.function),
      internal::MakeCall<internal::KeepResultAsState>(setup, arguments),
      &preparation);
}

}  // namespace tine

#endif  // TINE_LAUNCHER_TABLE_TABLE_JOB_H_
