// A table job's entries in the record's log. docs/tables.md gives the format.
//
// A file's rows are cut into blocks, each of which belongs to one shard. An
// entry holds results or a failure for consecutive rows of one block, and the
// digest of each, so it counts for just those rows that have not changed.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_LOG_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_LOG_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/shard.h"
#include "tine/launcher/table/internal/cells/cells.h"

namespace tine::internal::table {

inline constexpr int64_t kBlockRows = 32;

// A row, by its file's name in TableInput and its number there, from 0.
struct RowPlace {
  std::string_view file;
  int64_t row = 0;
};

// Such as "a.csv, row 1", for a message.
std::string Describe(RowPlace place);

bool IsRowInShard(RowPlace place, Shard shard);

struct RowEntry {
  // Decodes the results of an entry that is `done`, on first use.
  absl::StatusOr<BatchPtr> Results();

  bool done = false;
  int64_t first_row = 0;
  std::vector<uint64_t> digests = {};
  std::string text = {};  // The encoded results, or the failure's message.
  BatchPtr decoded = nullptr;
};
using RowEntries = std::vector<std::shared_ptr<RowEntry>>;

// Calls block on the disk. Not thread-safe.
class RowLog {
 public:
  explicit RowLog(batch::Log& log) : log_(log) {}

  // Notes where the entries of `shard`'s blocks are, in 24 bytes for each.
  absl::Status Index(Shard shard);
  // The entries of the block that holds `place`, among those that Index found.
  absl::StatusOr<RowEntries> EntriesNear(RowPlace place);

  // `results` has a row for each digest.
  absl::Status AddResults(RowPlace first, absl::Span<const uint64_t> digests,
                          const BatchPtr& results);
  absl::Status AddFailure(RowPlace place, uint64_t digest,
                          std::string_view message);

 private:
  struct Indexed {
    uint64_t block = 0;  // From BlockKey.
    batch::LogLocation location;
  };

  batch::Log& log_;
  // In order of block. A vector would hold them twice while it grows.
  std::deque<Indexed> index_;
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_LOG_H_
