// Walks over a job's input, and says of each row what the record has for it.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_CURSOR_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_CURSOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/read/table_input.h"
#include "tine/launcher/table/internal/record/row_digest.h"
#include "tine/launcher/table/internal/record/row_log.h"

namespace tine::internal::table {

// Consecutive rows that are in one chunk and in one block.
struct Segment {
  RowPlace PlaceOf(int64_t i) const {
    return {chunk->file->name, chunk->first_row + begin + i};
  }

  std::shared_ptr<const Chunk> chunk;
  int64_t begin = 0;  // In the chunk.
  int64_t count = 0;
};

struct RowState {
  enum class Kind { kUnreadable, kUntried, kFailed, kDone };

  Kind kind = Kind::kUntried;
  uint64_t digest = 0;
  absl::Status error = {};  // For kUnreadable.
  // For kFailed and kDone: the entry, and the row's index in it.
  std::shared_ptr<RowEntry> entry = nullptr;
  int64_t index = 0;
};

// One pass. The input and the log outlive it. Not thread-safe.
class RowCursor {
 public:
  RowCursor(const TableInput& input, RowLog& log) : chunks_(input), log_(log) {}

  // Moves to the next segment, and returns whether there is one.
  absl::StatusOr<bool> Advance();
  const Segment& segment() const { return segment_; }
  // One for each row of the segment.
  absl::StatusOr<std::vector<RowState>> States();

 private:
  ChunkReader chunks_;
  RowLog& log_;
  Segment segment_;
  std::optional<RowDigester> digester_;  // For the segment's chunk.
  std::optional<RowEntries> entries_;    // Of the segment's block, once read.
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_CURSOR_H_
