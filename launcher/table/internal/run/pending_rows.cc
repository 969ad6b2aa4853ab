#include "tine/launcher/table/internal/run/pending_rows.h"

#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "arrow/array/array_base.h"
#include "arrow/util/byte_size.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/write/json_cell.h"

namespace tine::internal::table {
namespace {

// A batch keeps the chunks of its rows in memory, so it takes no further chunk
// once they are this large. That matters where rows are huge, or where the
// pending ones are few and far between.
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
      if (state.kind == RowState::Kind::kDone) continue;
      if (state.kind != RowState::Kind::kUnreadable) return true;
      TINE_RETURN_IF_ERROR(job_.monitor.Poll());
      // Rows that are under way may yet succeed.
      if (absl::Status stop = job_.monitor.CheckInitialFailures(); !stop.ok()) {
        if (batches_.empty()) return stop;
        return false;
      }
      const Segment& segment = cursor_.segment();
      ReportFailure({segment.chunk.get(), segment.begin + next_state_},
                    state.error);
    }
    TINE_RETURN_IF_ERROR(job_.monitor.Poll());
    TINE_ASSIGN_OR_RETURN(const bool more, cursor_.Advance());
    if (!more) return false;
    if (IsRowInShard(cursor_.segment().PlaceOf(0), job_.shard)) {
      TINE_ASSIGN_OR_RETURN(states_, cursor_.States());
      next_state_ = 0;
    }
  }
}

absl::StatusOr<batch::ItemRange> PendingRows::Next(int64_t max_items) {
  const int64_t first = next_item_;
  int64_t held_bytes = 0;
  for (; next_item_ - first < max_items; ++next_item_, ++next_state_) {
    TINE_ASSIGN_OR_RETURN(const bool found, SeekPendingRow());
    if (!found) break;
    const Segment& segment = cursor_.segment();
    Batch& batch = batches_[first];
    if (batch.chunks.empty() || batch.chunks.back() != segment.chunk) {
      // The files of a folder may differ in their columns' types.
      if (!batch.chunks.empty() &&
          (held_bytes >= kMaxHeldBytes ||
           !batch.chunks[0]->rows.columns->schema()->Equals(
               segment.chunk->rows.columns->schema()))) {
        break;
      }
      batch.chunks.push_back(segment.chunk);
      held_bytes += SizeOf(*segment.chunk);
    }
    batch.rows.push_back({segment.chunk.get(), segment.begin + next_state_});
    batch.digests.push_back(states_[next_state_].digest);
    ++batch.unended;
  }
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
  TINE_RETURN_IF_ERROR(job_.log.AddFailure(
      row.PlaceInFile(), batch.digests[item - first], error.message()));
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
