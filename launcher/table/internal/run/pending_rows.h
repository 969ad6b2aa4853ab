// A job's second pass: the shard's rows that have no result, as work for the
// batch runner's dispatcher. It holds only the rows of calls under way.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RUN_PENDING_ROWS_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RUN_PENDING_ROWS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/internal/record/record_folder.h"
#include "tine/launcher/batch/internal/run/dispatcher.h"
#include "tine/launcher/table/internal/record/row_cursor.h"
#include "tine/launcher/table/internal/run/job.h"
#include "tine/launcher/table/internal/table_function.h"
#include "tine/serialization/adapters/arrow.h"

namespace tine::internal::table {

// Items are numbered from 0, in the order in which Next gives them.
class PendingRows final : public batch::Work<BatchPtr> {
 public:
  // `count` is the survey's `pending_rows`.
  PendingRows(const Job& job, const TableFunction& process,
              batch::RecordFolder& record, int64_t count)
      : job_(job),
        process_(process),
        record_(record),
        count_(count),
        cursor_(job.input, job.log) {}

  std::optional<int64_t> ItemCount() const override { return count_; }
  absl::StatusOr<batch::ItemRange> Next(int64_t max_items) override;
  absl::Status BuildCall(batch::ItemRange items,
                         absl::FunctionRef<void(const Call&)> submit) override;
  absl::Status OnReply(batch::ItemRange items, BatchPtr results) override;
  absl::Status OnFailure(int64_t item, const absl::Status& error) override;
  absl::Status Flush() override { return record_.Flush(); }

 private:
  struct Row {
    RowPlace PlaceInFile() const { return {chunk->file->name, number}; }

    const Chunk* chunk = nullptr;
    int64_t index = 0;   // In the chunk, which may be a copy of scattered rows.
    int64_t number = 0;  // In the file.
  };
  // The rows of one range from Next. After a failure they end part by part.
  struct Batch {
    std::vector<std::shared_ptr<const Chunk>> chunks;
    std::vector<Row> rows;
    std::vector<uint64_t> digests;
    int64_t unended = 0;
  };
  using Batches = std::map<int64_t, Batch>;  // By their first item.

  // Moves to a row that must run, failing the unreadable ones on the way.
  // Returns false at the end, or if the job is about to stop.
  absl::StatusOr<bool> SeekPendingRow();
  Row CurrentRow() const;
  // Replaces the batch's last chunk with a copy of just the batch's rows, if
  // the pending rows are scattered.
  absl::Status TrimLastChunk(Batch& batch) const;
  void ReportFailure(Row row, const absl::Status& error);
  Batches::iterator BatchOf(int64_t item);
  void EndItems(Batches::iterator batch, int64_t count);

  const Job& job_;
  const TableFunction& process_;
  batch::RecordFolder& record_;
  int64_t count_;
  RowCursor cursor_;
  std::vector<RowState> states_;  // Of the cursor's segment.
  int64_t next_state_ = 0;
  int64_t next_item_ = 0;
  bool has_gaps_ = false;  // Whether any row so far was not to be run.
  Batches batches_;
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RUN_PENDING_ROWS_H_
