// The settings of a batch job, and what it reports.

#ifndef TINE_LAUNCHER_BATCH_OPTIONS_H_
#define TINE_LAUNCHER_BATCH_OPTIONS_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/batch/shard.h"
#include "tine/launcher/pool/options.h"

namespace tine {

// How far a running job has come.
struct BatchProgress {
  int64_t succeeded = 0;
  int64_t failed = 0;
  int64_t already_done = 0;  // By earlier runs.
  // All of the shard's inputs; absent until they have been counted.
  std::optional<int64_t> total = std::nullopt;
  absl::Duration elapsed = absl::ZeroDuration();
  // Inputs that succeeded or failed, for each second of `elapsed`.
  double per_second = 0;
  std::optional<absl::Duration> time_left = std::nullopt;
};

struct BatchOptions {
  // A folder, which is searched with its subfolders; one such file; or a
  // safetensors or .npz file, each of whose tensors is an input. If the
  // function takes tensors, and a folder has no files with one of `extensions`,
  // the tensors in its safetensors and .npz files are the inputs.
  std::filesystem::path inputs = {};
  // Which files in a folder are inputs, in any case. If empty, all are. Hidden
  // files and folders never are, nor are subfolders that a batch job wrote.
  std::vector<std::string> extensions = {".npy"};
  // The inputs by name, in place of `inputs`.
  std::map<std::string, Tensor> input_tensors = {};

  // A folder if the results are tensors, and a JSON Lines file if they are
  // text. It is created, with its parents.
  std::filesystem::path output = {};

  // What the results depend on; give at least one. An output that was begun
  // with anything else is refused. Files and CPU tensors count by their
  // contents, so the model may move.
  std::vector<std::filesystem::path> model_files = {};
  std::map<std::string, Tensor> model_tensors = {};
  std::map<std::string, std::string> settings = {};

  // The most inputs in one call.
  int batch_size = 32;
  // A task is one call. No more workers start than there are inputs to do.
  PoolOptions pool = {};
  // The part of the inputs to do. If absent, ShardFromEnvironment().
  std::optional<Shard> shard = std::nullopt;

  // Draws a bar on standard error, if that is a terminal.
  bool show_progress = true;
  // Called on the caller's thread for each input that fails. If null, a line
  // goes to standard error; an error that repeats is printed five times, and
  // then counted.
  std::function<void(std::string_view name, const absl::Status& error)>
      on_failure = nullptr;

  // Called on the caller's thread about five times a second while the job
  // runs, and once with the final counts.
  std::function<void(const BatchProgress& progress)> on_progress = nullptr;
  // Tells standard error of crashed workers, a reduced batch size and skipped
  // files. With `show_progress` and no terminal, also prints a plain line of
  // progress now and then.
  bool print_log = false;
  // The job stops with kAborted once this many inputs have failed in this run.
  // 0 means never.
  int64_t max_failures = 0;
  // The job stops with kAborted if its first inputs, this many, all fail and no
  // earlier run has a result. 0 means never. If absent, it is 100 for
  // RunTableJob and never for RunBatchJob.
  std::optional<int64_t> max_initial_failures = std::nullopt;

  // Only for RunTableJob: a column that is copied to the output as it was
  // written, and the columns that the function needs. If `columns` is empty,
  // the function gets all.
  std::string id_column = {};
  std::vector<std::string> columns = {};

  // Only for a job with a preparing function: its workers. `pool` is the
  // model's.
  PoolOptions preparing_pool = {};
};

// The share of a run, from 0 to 1, for which each stage's workers had work.
struct BusyShares {
  double preparing = 0;
  double model = 0;
};

struct BatchReport {
  Shard shard = {};
  // Each of the shard's inputs counts in one of these three.
  int64_t succeeded = 0;
  int64_t failed = 0;
  int64_t already_done = 0;  // By earlier runs.
  // Whether a JSON Lines file is yet to be written, by the last shard to end.
  bool awaits_other_shards = false;
  // From the workers' launch to the last result.
  absl::Duration elapsed = absl::ZeroDuration();
  // Workers that died, and calls that ran past `pool.task_timeout`. Their
  // inputs were run again, so there may be some even though no input failed.
  int64_t crashed_workers = 0;
  int64_t timed_out_calls = 0;
  // The batch size that the job went on with because larger batches kept
  // failing, or 0 if it kept its size.
  int reduced_batch_size = 0;
  // How many files in the inputs' folder are not inputs, by their extension in
  // lower case, such as ".txt"; "" stands for none. Hidden files do not count.
  std::map<std::string, int64_t> skipped_files = {};
  // Present if a job with a preparing function ran any input.
  std::optional<BusyShares> busy = std::nullopt;
};

}  // namespace tine

#endif  // TINE_LAUNCHER_BATCH_OPTIONS_H_
