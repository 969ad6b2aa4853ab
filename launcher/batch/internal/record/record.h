// The record of a job over files or tensors: which inputs earlier runs did, and
// the results that this run adds.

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
#include "tine/launcher/batch/internal/record/record_folder.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

// Every `index` is a position in Inputs. Calls block on the disk. Not
// thread-safe.
class Record {
 public:
  // Locks the shard, and reads what earlier runs did of it. `job` is from
  // DescribeJob. The inputs and the output outlive the record.
  static absl::StatusOr<Record> Open(const Inputs& inputs, const Output& output,
                                     Shard shard, std::string_view job);

  // Whether the input, as it is now, has a result.
  bool IsDone(size_t index) const { return results_[index].size != 0; }

  // A result or a failure survives this process only once Flush has returned.
  absl::Status AddResult(size_t index, std::string input_fingerprint,
                         std::string result);
  absl::Status AddFailure(size_t index);
  absl::Status Flush() { return folder_.Flush(); }

  // Unlocks the shard, and returns false if the output is a JSON Lines file
  // that a later shard has yet to write. Nothing may be called afterwards.
  absl::StatusOr<bool> Close();

 private:
  Record(const Inputs& inputs, const Output& output, Shard shard,
         RecordFolder folder);

  // Reads the entries of this shard's inputs if `own`, else of all the others.
  absl::Status Load(bool own);
  // kDataLoss if the file of one of this shard's results is missing.
  absl::Status CheckResultsExist() const;
  // Writes the output and returns true, if every shard's inputs have been
  // tried.
  absl::StatusOr<bool> MergeIfComplete();

  const Inputs& inputs_;
  const Output& output_;
  Shard shard_;
  RecordFolder folder_;
  // These three have an element for each input.
  std::vector<LogLocation> results_;
  std::vector<bool> had_result_;  // Even a result that is now out of date.
  std::vector<bool> has_failed_;  // Whether the log has a `failed` entry.
};

// Removes what killed runs left half written. Call it with the shard locked.
void RemovePartialFilesOf(Shard shard, const Output& output);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_RECORD_H_
