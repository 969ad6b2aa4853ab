#include "tine/launcher/batch/batch.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/protocol.h"
#include "tine/launcher/batch/internal/record/identity.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/launcher/batch/internal/record/record.h"
#include "tine/launcher/batch/internal/run/dispatcher.h"
#include "tine/launcher/batch/internal/run/progress.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

absl::Status CheckOptions(const BatchOptions& options) {
  const auto refuse = [](const auto&... text) {
    return absl::InvalidArgumentError(absl::StrCat(text...));
  };
  if (options.inputs.empty() && options.input_tensors.empty()) {
    return refuse("No inputs are named. Give `inputs`, a folder or a file");
  }
  if (!options.inputs.empty() && !options.input_tensors.empty()) {
    return refuse("Give `inputs` or `input_tensors`, not both");
  }
  if (options.output.empty()) {
    return refuse("No output is named. Give `output`, where the results go");
  }
  if (options.model_files.empty() && options.model_tensors.empty() &&
      options.settings.empty()) {
    return refuse(
        "Give `model_files`, `model_tensors` or `settings`, so that the job "
        "can tell its results from another model's");
  }
  if (options.batch_size < 1) {
    return refuse("`batch_size` is ", options.batch_size, ". Give 1 or more");
  }
  if (options.pool.workers < 0 || options.pool.workers > kMaxWorkers) {
    return refuse("`workers` is ", options.pool.workers, ". Give 1 to ",
                  kMaxWorkers, ", or 0 for one on each CPU");
  }
  if (options.shard && (options.shard->index < 0 ||
                        options.shard->index >= options.shard->count)) {
    return refuse("`shard` is ", AbslUnparseFlag(*options.shard),
                  ". Give an index from 0 to one below the count");
  }
  return absl::OkStatus();
}

// Canonical as far as it exists, with no slash at the end.
absl::StatusOr<fs::path> Resolve(const fs::path& given) {
  std::error_code error;
  fs::path path = fs::absolute(given, error);
  if (!error) path = fs::weakly_canonical(path, error);
  if (error) return ErrnoError(error.value(), "use the output " + Shown(given));
  return path.has_filename() ? path : path.parent_path();
}

// One run of one shard, once its record is open.
class Run {
 public:
  Run(const BatchOptions& options, const Inputs& inputs, const Output& output,
      Record& record, Shard shard)
      : options_(options),
        inputs_(inputs),
        output_(output),
        record_(record),
        report_{.shard = shard},
        progress_(options.show_progress, CountInputs()) {}

  absl::StatusOr<BatchReport> Do(const Context& context,
                                 const BatchFunction& process,
                                 const Call& setup) {
    TINE_ASSIGN_OR_RETURN(const std::vector<size_t> pending, FindPending());
    if (pending.empty()) return report_;
    TINE_RETURN_IF_ERROR(RunBatches(
        context, options_, process, setup,
        {.indices = pending,
         .describe = [this](size_t index) { return Describe(index); },
         .finish =
             [this](size_t index, ItemReply reply) {
               return Finish(index, std::move(reply));
             },
         .tick = [this] { return Tick(); },
         .tick_interval = ProgressBar::kInterval}));
    return report_;
  }

 private:
  bool IsOurs(size_t index) const {
    return IsInShard(inputs_.names[index], report_.shard);
  }

  int64_t CountInputs() const {
    int64_t count = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) count += IsOurs(i) ? 1 : 0;
    return count;
  }

  absl::StatusOr<std::vector<size_t>> FindPending() {
    std::vector<size_t> pending;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!IsOurs(i)) continue;
      if (inputs_.refused.contains(i)) {
        TINE_RETURN_IF_ERROR(Finish(i, {.status = inputs_.refused.at(i)}));
      } else if (record_.IsDone(i)) {
        ++report_.already_done;
      } else {
        pending.push_back(i);
      }
    }
    return pending;
  }

  BatchItem Describe(size_t index) const {
    BatchItem item{.output_path = output_.FileOf(index)};
    if (inputs_.are_files()) {
      item.path = inputs_.folder / inputs_.names[index];
    } else {
      item.tensor = inputs_.tensors[index];
    }
    return item;
  }

  absl::Status Finish(size_t index, ItemReply reply) {
    if (reply.stops_job) return reply.status;
    if (reply.status.ok()) {
      ++report_.succeeded;
      return record_.AddResult(index, std::move(reply.input_mark),
                               std::move(reply.result));
    }
    ++report_.failed;
    progress_.Erase();
    const std::string& name = inputs_.names[index];
    if (options_.on_failure) {
      options_.on_failure(name, reply.status);
    } else {
      const std::string line = Printable(
          absl::StrCat("Failed: ", name, ": ", reply.status.message()));
      std::fputs((line + "\n").c_str(), stderr);
    }
    return record_.AddFailure(index);
  }

  absl::Status Tick() {
    report_.elapsed =
        absl::FromChrono(std::chrono::steady_clock::now() - start_);
    progress_.Update(report_);
    return record_.Flush();
  }

  const BatchOptions& options_;
  const Inputs& inputs_;
  const Output& output_;
  Record& record_;
  BatchReport report_;
  ProgressBar progress_;
  std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
};

}  // namespace

absl::StatusOr<BatchReport> RunJob(const Context& context,
                                   const BatchOptions& options,
                                   const BatchFunction& process,
                                   const Call& setup) {
  TINE_RETURN_IF_ERROR(CheckOptions(options));
  TINE_ASSIGN_OR_RETURN(const Shard shard, options.shard
                                               ? *options.shard
                                               : ShardFromEnvironment());
  TINE_ASSIGN_OR_RETURN(const fs::path path, Resolve(options.output));
  TINE_ASSIGN_OR_RETURN(Inputs inputs, ListInputs(options, path));
  if (!inputs.are_files() && !process.takes_tensors) {
    return absl::InvalidArgumentError(
        "The inputs are tensors, but this job reads files. Name a folder");
  }
  TINE_ASSIGN_OR_RETURN(const std::unique_ptr<Output> output,
                        process.gives_tensors ? MakeFolderOutput(path, inputs)
                                              : MakeJsonLinesOutput(path));
  TINE_ASSIGN_OR_RETURN(const std::string job, DescribeJob(options));
  absl::StatusOr<Record> record = Record::Open(inputs, *output, shard, job);
  TINE_RETURN_IF_ERROR(record.status());

  absl::StatusOr<BatchReport> report =
      Run(options, inputs, *output, *record, shard).Do(context, process, setup);
  if (!report.ok()) {
    record->Flush().IgnoreError();
    return report;
  }
  TINE_ASSIGN_OR_RETURN(const bool whole, std::move(*record).Close());
  report->awaits_other_shards = !whole;
  return report;
}

}  // namespace tine::internal::batch
