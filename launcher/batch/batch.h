// Runs a model over many inputs in a pool, and keeps a record of what is done,
// so that the same call resumes after any interruption.
//
//   absl::StatusOr<Model> Load(std::string path);
//   std::vector<absl::StatusOr<tine::Tensor>> Predict(
//       Model& model, const std::vector<tine::Tensor>& inputs);
//
//   return tine::PrintBatchReport(tine::RunBatchJob(
//       context, {.inputs = "in", .output = "out", .model_files = {path}},
//       &Predict, &Load, path));

#ifndef TINE_LAUNCHER_BATCH_BATCH_H_
#define TINE_LAUNCHER_BATCH_BATCH_H_

#include <utility>

#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/batch_function.h"
#include "tine/launcher/batch/options.h"   // IWYU pragma: export
#include "tine/launcher/batch/preparer.h"  // IWYU pragma: export
#include "tine/launcher/batch/shard.h"     // IWYU pragma: export
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {
namespace internal::batch {

absl::StatusOr<BatchReport> RunJob(const Context& context,
                                   const BatchOptions& options,
                                   const BatchFunction& process,
                                   const Call& setup,
                                   const Preparation* preparation = nullptr);

}  // namespace internal::batch

// RunBatchJob(context, options, process, setup, arguments...) blocks until each
// input has a result or has failed. It is thread-safe.
//
// `setup(arguments...)` runs once in each worker, as for LaunchPool.
//
// `process` takes what `setup` returned, if anything, and then a batch:
//   std::vector<Tensor>: the arrays or tensors, already read; or
//   std::vector<std::filesystem::path>: the files, for it to read.
// It returns a std::vector with one of these for each input, in order:
//   Tensor: "a/b.ext", or the tensor "a/b", gives OUTPUT/a/b.npy; or
//   std::string, which is JSON: OUTPUT gets the line
//     {"input":"a/b.ext","result":JSON}, in order of name.
// The elements, the vector or both may be in an absl::StatusOr.
//
// If a whole call fails, throws, crashes or times out, its halves are run
// again, until the inputs at fault fail alone. Failed inputs are counted in the
// report, and the next run tries them again, along with those that are new or
// changed, or whose output is.
//
// Errors, after which the results so far are kept:
//   kInvalidArgument, kNotFound: the options are wrong, or name no inputs.
//   kFailedPrecondition: the output holds another model's results, or files
//     that no batch job wrote.
//   kUnavailable: another run is writing the same part of the output.
//   kResourceExhausted: the disk is full.
//   kAborted: `max_failures` or `max_initial_failures` was reached.
//   kCancelled: a signal stopped the job; see StopBatchJobsOnSignals.
//   kDataLoss: results were deleted while the job ran.
//   Whatever `setup` failed with.
template <typename Process, typename Setup>
  requires(!internal::kIsPreparer<Process>)
absl::StatusOr<BatchReport> RunBatchJob(const Context& context,
                                        const BatchOptions& options,
                                        Process process, Setup setup,
                                        TINE_ARGUMENTS(Setup, 0)) {
  const auto arguments = internal::WriterOf(TINE_FORWARDED_ARGUMENTS);
  return internal::batch::RunJob(
      context, options, internal::MakeBatchFunction<ResultOf<Setup>>(process),
      internal::MakeCall<internal::KeepResultAsState>(setup, arguments));
}

// The same in two stages; see preparer.h. The preparing function takes one
// input, as a Tensor or a std::filesystem::path, and returns any sendable Item,
// with or without absl::StatusOr. `process` then takes a std::vector<Item>. A
// job may be resumed with or without the first stage, if the results are the
// same.
template <typename Prepare, typename PreparingState, typename Process,
          typename Setup>
absl::StatusOr<BatchReport> RunBatchJob(
    const Context& context, const BatchOptions& options,
    const Preparer<Prepare, PreparingState>& preparer, Process process,
    Setup setup, TINE_ARGUMENTS(Setup, 0)) {
  const auto arguments = internal::WriterOf(TINE_FORWARDED_ARGUMENTS);
  const internal::batch::Preparation preparation =
      internal::MakePreparation<ResultOf<Setup>, ResultOf<Prepare>>(
          preparer.SetupCall(), process);
  return internal::batch::RunJob(
      context, options,
      internal::MakePreparingFunction<PreparingState, Process>(
          preparer.function),
      internal::MakeCall<internal::KeepResultAsState>(setup, arguments),
      &preparation);
}

// Prints the counts and the throughput to standard output, or the error to
// standard error. Returns main's exit status: 0 if every input has a result, 1
// after an error, 2 if some inputs failed, and 128 plus the signal if one
// stopped the job. For a job that a signal or its failures stopped, it also
// prints the counts so far.
int PrintBatchReport(const absl::StatusOr<BatchReport>& report);

// Makes SIGTERM and SIGINT stop this process's batch jobs, even in PID 1: each
// keeps its results, ends its workers and returns kCancelled, as does any job
// begun later. If no job is running, or a signal comes again after a second,
// the process exits at once with 128 plus the signal. A signal that the program
// handles or ignores is left alone, and children are not affected.
//
// ParseBatchFlags calls this. Otherwise tine installs no handler.
void StopBatchJobsOnSignals();

}  // namespace tine

#endif  // TINE_LAUNCHER_BATCH_BATCH_H_
