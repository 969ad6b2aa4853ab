#include "tine/launcher/table/internal/run/pending_rows.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "arrow/array/array_base.h"
#include "arrow/array/concatenate.h"
#include "arrow/util/byte_size.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/run/job_monitor.h"
#include "tine/launcher/table/internal/write/json_cell.h"
#include "tine/serialization/adapters/internal/arrow_status.h"

namespace tine::internal::table {
namespace {

// A batch keeps the chunks of its rows in memory, so it takes no further chunk
// once they are this large. That matters where rows are huge.
constexpr int64_t kMaxHeldBytes = 32 << 20;

int64_t SizeOf(const Chunk& chunk) {
  return arrow::util::TotalBufferSize(*chunk.rows.columns) +
         (chunk.rows.ids ? arrow::util::TotalBufferSize(*chunk.rows.ids) : 0);
}

}  // namespace

absl::StatusOr<bool> PendingRows::SeekPendingRow() {
  while (true) {
    for (; next_state_ < std::ssize(states_); ++next_state_) {
      const RowState& state = states_[next_state_];
      const bool is_done = state.kind == RowState::Kind::kDone;
      if (!is_done && state.kind != RowState::Kind::kUnreadable) return true;
      has_gaps_ = true;
      if (is_done) continue;
      TINE_RETURN_IF_ERROR(job_.monitor.Poll());
      // Rows that are under way may yet succeed.
      if (absl::Status stop = job_.monitor.CheckInitialFailures(); !stop.ok()) {
        if (batches_.empty()) return stop;
        return false;
      }
      ReportFailure(CurrentRow(), state.error);
    }
    TINE_RETURN_IF_ERROR(job_.monitor.Poll());
    TINE_ASSIGN_OR_RETURN(const bool more, cursor_.Advance());
    if (!more) return false;
    if (IsRowInShard(cursor_.segment().PlaceOf(0), job_.shard)) {
      TINE_ASSIGN_OR_RETURN(states_, cursor_.States());
      next_state_ = 0;
    } else {
      has_gaps_ = true;
    }
  }
}

PendingRows::Row PendingRows::CurrentRow() const {
  const Segment& segment = cursor_.segment();
  return {segment.chunk.get(), segment.begin + next_state_,
          segment.PlaceOf(next_state_).row};
}

absl::Status PendingRows::TrimLastChunk(Batch& batch) const {
  if (!has_gaps_) return absl::OkStatus();
  const Chunk& whole = *batch.chunks.back();
  const auto rows =
      absl::MakeSpan(batch.rows)
          .subspan(std::ranges::find(batch.rows, &whole, &Row::chunk) -
                   batch.rows.begin());
  const auto copy = [&](const ArrayPtr& array) {
    arrow::ArrayVector slices;
    for (int64_t begin = 0, end = 1; begin < std::ssize(rows); begin = end++) {
      while (end < std::ssize(rows) &&
             rows[end].index == rows[end - 1].index + 1) {
        ++end;
      }
      slices.push_back(array->Slice(rows[begin].index, end - begin));
    }
    return FromArrow(arrow::Concatenate(slices));
  };
  arrow::ArrayVector columns;
  for (const ArrayPtr& column : whole.rows.columns->columns()) {
    TINE_ASSIGN_OR_RETURN(columns.emplace_back(), copy(column));
  }
  const auto trimmed = std::make_shared<Chunk>();
  trimmed->file = whole.file;
  trimmed->rows.columns = arrow::RecordBatch::Make(
      whole.rows.columns->schema(), std::ssize(rows), std::move(columns));
  if (whole.rows.ids != nullptr) {
    TINE_ASSIGN_OR_RETURN(trimmed->rows.ids, copy(whole.rows.ids));
  }
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i].chunk = trimmed.get();
    rows[i].index = i;
  }
  batch.chunks.back() = trimmed;
  return absl::OkStatus();
}

absl::StatusOr<batch::ItemRange> PendingRows::Next(int64_t max_items) {
  const int64_t first = next_item_;
  int64_t held_bytes = 0;
  for (; next_item_ - first < max_items; ++next_item_, ++next_state_) {
    TINE_ASSIGN_OR_RETURN(const bool found, SeekPendingRow());
    if (!found) break;
    const Segment& segment = cursor_.segment();
    Batch& batch = batches_[first];
    if (!batch.chunks.empty() && batch.chunks.back() != segment.chunk) {
      TINE_RETURN_IF_ERROR(TrimLastChunk(batch));
      held_bytes += SizeOf(*batch.chunks.back());
      // The files of a folder may differ in their columns' types.
      if (held_bytes >= kMaxHeldBytes ||
          !batch.chunks[0]->rows.columns->schema()->Equals(
              segment.chunk->rows.columns->schema())) {
        return batch::ItemRange{first, next_item_};
      }
    }
    if (batch.chunks.empty() || batch.chunks.back() != segment.chunk) {
      batch.chunks.push_back(segment.chunk);
    }
    batch.rows.push_back(CurrentRow());
    batch.digests.push_back(states_[next_state_].digest);
    ++batch.unended;
  }
  if (next_item_ > first) TINE_RETURN_IF_ERROR(TrimLastChunk(batches_[first]));
  return batch::ItemRange{first, next_item_};
}

absl::Status PendingRows::BuildCall(
    batch::ItemRange items, absl::FunctionRef<void(const Call&)> submit) {
  const auto& [first, batch] = *BatchOf(items.begin);
  const auto rows =
      absl::MakeSpan(batch.rows).subspan(items.begin - first, items.size());
  arrow::RecordBatchVector slices;
  for (int64_t begin = 0, end = 1; begin < items.size(); begin = end++) {
    while (end < items.size() && rows[end].chunk == rows[begin].chunk &&
           rows[end].index == rows[end - 1].index + 1) {
      ++end;
    }
    slices.push_back(
        rows[begin].chunk->rows.columns->Slice(rows[begin].index, end - begin));
  }
  TINE_ASSIGN_OR_RETURN(const BatchPtr joined, Concatenate(slices));
  submit({process_.thunk, process_.function, WriterOf(joined)});
  return absl::OkStatus();
}

absl::Status PendingRows::OnReply(batch::ItemRange items, BatchPtr results) {
  TINE_RETURN_IF_ERROR(job_.columns.Accept(results).status());
  const auto found = BatchOf(items.begin);
  const auto& [first, batch] = *found;
  const auto rows = absl::MakeSpan(batch.rows).subspan(items.begin - first);
  const auto digests =
      absl::MakeSpan(batch.digests).subspan(items.begin - first);
  // One entry for each run of consecutive rows within a block.
  for (int64_t begin = 0, end = 1; begin < items.size(); begin = end++) {
    const RowPlace place = rows[begin].PlaceInFile();
    for (; end < items.size(); ++end) {
      const RowPlace next = rows[end].PlaceInFile();
      if (next.row != place.row + (end - begin) || next.row % kBlockRows == 0 ||
          next.file != place.file) {
        break;
      }
    }
    TINE_RETURN_IF_ERROR(
        job_.log.AddResults(place, digests.subspan(begin, end - begin),
                            results->Slice(begin, end - begin)));
  }
  job_.monitor.AddSucceeded(items.size());
  EndItems(found, items.size());
  return absl::OkStatus();
}

absl::Status PendingRows::OnFailure(int64_t item, const absl::Status& error) {
  const auto found = BatchOf(item);
  const auto& [first, batch] = *found;
  const Row row = batch.rows[item - first];
  ReportFailure(row, error);
  TINE_RETURN_IF_ERROR(
      job_.log.AddFailure(row.PlaceInFile(), batch.digests[item - first],
                          internal::batch::SplitOffStack(error).first));
  EndItems(found, 1);
  return absl::OkStatus();
}

void PendingRows::ReportFailure(Row row, const absl::Status& error) {
  std::string name = Describe(row.PlaceInFile());
  const ArrayPtr& ids = row.chunk->rows.ids;
  if (ids != nullptr && ids->IsValid(row.index)) {
    constexpr size_t kLongestId = 200;
    std::string id;
    AppendJson(*ids, row.index, id);
    absl::StrAppend(&name, " (", job_.input.wanted.id, " ",
                    id.substr(0, kLongestId), ")");
  }
  job_.monitor.AddFailure(name, error);
}

PendingRows::Batches::iterator PendingRows::BatchOf(int64_t item) {
  return std::prev(batches_.upper_bound(item));
}

void PendingRows::EndItems(Batches::iterator batch, int64_t count) {
  batch->second.unended -= count;
  if (batch->second.unended == 0) batches_.erase(batch);
}

}  // namespace tine::internal::table
