#include "tine/launcher/batch/batch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/protocol.h"
#include "tine/launcher/batch/internal/record/identity.h"
#include "tine/launcher/batch/internal/record/job_options.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/launcher/batch/internal/record/record.h"
#include "tine/launcher/batch/internal/run/dispatcher.h"
#include "tine/launcher/batch/internal/run/job_monitor.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

// The inputs of one shard that have no result yet. The dispatcher's item number
// is a position in `pending_`.
class PendingInputs final : public Work<BatchReply> {
 public:
  PendingInputs(const BatchFunction& process, const Inputs& inputs,
                const Output& output, Record& record, JobMonitor& monitor)
      : process_(process),
        inputs_(inputs),
        output_(output),
        record_(record),
        monitor_(monitor) {}

  // Finds the pending inputs, and counts the shard's others as done or failed.
  absl::Status Select(Shard shard) {
    int64_t total = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!IsInShard(inputs_.names[i], shard)) continue;
      ++total;
      if (inputs_.refused.contains(i)) {
        TINE_RETURN_IF_ERROR(Fail(i, inputs_.refused.at(i)));
      } else if (record_.IsDone(i)) {
        monitor_.AddAlreadyDone(1);
      } else {
        pending_.push_back(i);
      }
    }
    monitor_.SetTotal(total);
    return absl::OkStatus();
  }

  std::optional<int64_t> ItemCount() const override {
    return std::ssize(pending_);
  }

  absl::StatusOr<ItemRange> Next(int64_t max_items) override {
    const int64_t begin = next_;
    next_ = std::min<int64_t>(begin + max_items, std::ssize(pending_));
    return ItemRange{begin, next_};
  }

  absl::Status BuildCall(ItemRange items,
                         absl::FunctionRef<void(const Call&)> submit) override {
    BatchRequest request{.takes_tensors = process_.takes_tensors};
    for (int64_t item = items.begin; item < items.end; ++item) {
      request.items.push_back(Describe(pending_[item]));
    }
    submit({process_.thunk, process_.function, WriterOf(request)});
    return absl::OkStatus();
  }

  absl::Status OnReply(ItemRange items, BatchReply replies) override {
    for (int64_t item = items.begin; item < items.end; ++item) {
      ItemReply& reply = replies.at(item - items.begin);
      if (reply.stops_job) return reply.status;
      if (!reply.status.ok()) {
        TINE_RETURN_IF_ERROR(OnFailure(item, reply.status));
        continue;
      }
      TINE_RETURN_IF_ERROR(record_.AddResult(pending_[item],
                                             std::move(reply.input_fingerprint),
                                             std::move(reply.result)));
      monitor_.AddSucceeded(1);
    }
    return absl::OkStatus();
  }

  absl::Status OnFailure(int64_t item, const absl::Status& error) override {
    return Fail(pending_[item], error);
  }

  absl::Status Flush() override { return record_.Flush(); }

 private:
  BatchItem Describe(size_t index) const {
    BatchItem item{.output_path = output_.FileOf(index)};
    if (!item.output_path.empty()) {
      item.partial_tag = PartialTagOf(inputs_.names[index]);
    }
    if (inputs_.are_in_archives()) {
      std::tie(item.path, item.member) = inputs_.MemberOf(index);
    } else if (inputs_.are_files()) {
      item.path = inputs_.folder / inputs_.names[index];
    } else {
      item.tensor = inputs_.tensors[index];
    }
    return item;
  }

  absl::Status Fail(size_t index, const absl::Status& error) {
    monitor_.AddFailure(inputs_.names[index], error);
    return record_.AddFailure(index);
  }

  const BatchFunction& process_;
  const Inputs& inputs_;
  const Output& output_;
  Record& record_;
  JobMonitor& monitor_;
  std::vector<size_t> pending_;  // Indices of inputs.
  int64_t next_ = 0;
};

absl::Status RunShard(const Context& context, const BatchOptions& options,
                      const BatchFunction& process, const Call& setup,
                      const Preparation* preparation, Shard shard,
                      JobMonitor& monitor) {
  TINE_ASSIGN_OR_RETURN(const fs::path path, ResolveOutput(options.output));
  TINE_ASSIGN_OR_RETURN(Inputs inputs,
                        ListInputs(options, path, process.takes_tensors));
  monitor.SetSkippedFiles(inputs.skipped);
  if (!inputs.are_files() && !process.takes_tensors) {
    return absl::InvalidArgumentError(
        "The inputs are tensors, but this job reads files. Name a folder");
  }
  TINE_ASSIGN_OR_RETURN(const std::unique_ptr<Output> output,
                        process.gives_tensors ? MakeFolderOutput(path, inputs)
                                              : MakeJsonLinesOutput(path));
  TINE_ASSIGN_OR_RETURN(const std::string job, DescribeJob(options));
  TINE_ASSIGN_OR_RETURN(Record record,
                        Record::Open(inputs, *output, shard, job));

  PendingInputs pending(process, inputs, *output, record, monitor);
  TINE_RETURN_IF_ERROR(pending.Select(shard));
  TINE_RETURN_IF_ERROR(
      RunBatches(context, options, setup, pending, monitor, preparation));
  TINE_ASSIGN_OR_RETURN(const bool whole, record.Close());
  monitor.SetAwaitsOtherShards(!whole);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BatchReport> RunJob(const Context& context,
                                   const BatchOptions& options,
                                   const BatchFunction& process,
                                   const Call& setup,
                                   const Preparation* preparation) {
  TINE_RETURN_IF_ERROR(CheckOptions(options));
  TINE_ASSIGN_OR_RETURN(const Shard shard, options.shard
                                               ? *options.shard
                                               : ShardFromEnvironment());
  JobMonitor monitor(options, shard);
  return monitor.Finish(
      RunShard(context, options, process, setup, preparation, shard, monitor));
}

}  // namespace tine::internal::batch

namespace tine {

void StopBatchJobsOnSignals() { internal::batch::HandleStopSignals(); }

}  // namespace tine
