#include "tine/launcher/table/internal/record/row_cursor.h"

#include <algorithm>

#include "arrow/record_batch.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal::table {

absl::StatusOr<bool> RowCursor::Advance() {
  segment_.begin += segment_.count;
  if (segment_.chunk == nullptr ||
      segment_.begin == segment_.chunk->rows.columns->num_rows()) {
    // Lets go of the old chunk before the next one is read.
    segment_ = {};
    digester_.reset();
    TINE_ASSIGN_OR_RETURN(segment_.chunk, chunks_.Next());
    if (segment_.chunk == nullptr) return false;
  }
  const int64_t in_block = segment_.PlaceOf(0).row % kBlockRows;
  if (in_block == 0) entries_.reset();
  segment_.count =
      std::min(kBlockRows - in_block,
               segment_.chunk->rows.columns->num_rows() - segment_.begin);
  return true;
}

absl::StatusOr<std::vector<RowState>> RowCursor::States() {
  if (!entries_) {
    TINE_ASSIGN_OR_RETURN(entries_, log_.EntriesNear(segment_.PlaceOf(0)));
  }
  const Rows& rows = segment_.chunk->rows;
  RowDigester& digester =
      digester_ ? *digester_ : digester_.emplace(*rows.columns);
  std::vector<RowState> states(segment_.count);
  for (int64_t i = 0; i < segment_.count; ++i) {
    RowState& state = states[i];
    const auto error = rows.errors.find(segment_.begin + i);
    const absl::StatusOr<uint64_t> digest =
        error == rows.errors.end() ? digester.Digest(segment_.begin + i)
                                   : error->second;
    if (!digest.ok()) {
      state = {.kind = RowState::Kind::kUnreadable, .error = digest.status()};
      continue;
    }
    state.digest = *digest;
    // A result wins over any failure, and a later failure over an earlier one.
    for (const std::shared_ptr<RowEntry>& entry : *entries_) {
      const int64_t index = segment_.PlaceOf(i).row - entry->first_row;
      if (index < 0 || index >= std::ssize(entry->digests) ||
          entry->digests[index] != state.digest) {
        continue;
      }
      state.kind =
          entry->done ? RowState::Kind::kDone : RowState::Kind::kFailed;
      state.entry = entry;
      state.index = index;
      if (entry->done) break;
    }
  }
  return states;
}

}  // namespace tine::internal::table
