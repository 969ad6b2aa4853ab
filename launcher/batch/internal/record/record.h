// One run's hold on a job's record: what is done, and what it adds to that.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

// Calls block on the disk. An index is that of an input. Not thread-safe.
class Record {
 public:
  // Claims the shard, and reads what earlier runs did of it. `job` is from
  // DescribeJob. The inputs and the output outlive the record.
  static absl::StatusOr<Record> Open(const Inputs& inputs, const Output& output,
                                     Shard shard, std::string_view job);

  bool IsDone(size_t index) const { return results_[index].size != 0; }

  // Either counts once Flush has returned.
  absl::Status AddResult(size_t index, std::string input_mark,
                         std::string result);
  absl::Status AddFailure(size_t index);
  absl::Status Flush() { return log_.Flush(); }

  // Gives up the shard, and says whether the output is whole. One that is
  // merged is not, unless this is the last shard to end.
  absl::StatusOr<bool> Close() &&;

 private:
  Record(const Inputs& inputs, const Output& output, Shard shard,
         JobLocks locks);

  absl::Status Begin(std::string_view job);
  absl::Status CheckJob(std::string_view job, bool alone);
  // Reads the entries of this shard's inputs, or of all the others.
  absl::Status Load(bool own);

  const Inputs& inputs_;
  const Output& output_;
  Shard shard_;
  JobLocks locks_;
  Log log_;
  // By index.
  std::vector<LogPlace> results_;
  std::vector<bool> had_result_;  // Even one that is out of date.
  std::vector<bool> has_failed_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_H_
