// Reads one file of rows, a chunk at a time. No reader starts a thread, since
// the job's parent may have to fork. Errors leave it to the caller to name the
// file. Not thread-safe.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_READER_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_READER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/cells/cells.h"
#include "tine/launcher/table/internal/read/columns.h"
#include "tine/serialization/formats/internal/input_file.h"

namespace tine::internal::table {

// A chunk ends at about the first of these, where the format lets it.
inline constexpr int64_t kChunkRows = 4096;
inline constexpr int64_t kChunkBytes = 4 << 20;

struct Rows {
  BatchPtr columns;  // What the function gets.
  ArrayPtr ids;      // Null without an id column.
  // Why rows could not be read, by index. Their cells in `columns` mean
  // nothing, and their ids are null unless they are certain.
  std::map<int64_t, absl::Status> errors = {};
};

class TableReader {
 public:
  virtual ~TableReader() = default;
  // The next rows, of which there may be none, or nothing at the file's end.
  virtual absl::StatusOr<std::optional<Rows>> Next() = 0;
};

// The result is null for a file that has no rows and names no columns.
using OpenedReader = absl::StatusOr<std::unique_ptr<TableReader>>;
OpenedReader OpenParquet(InputFile file, const WantedColumns& wanted);
OpenedReader OpenArrow(InputFile file, const WantedColumns& wanted);
OpenedReader OpenCsv(InputFile file, const WantedColumns& wanted);
OpenedReader OpenJsonLines(InputFile file, const WantedColumns& wanted);
OpenedReader OpenNpy(InputFile file, const WantedColumns& wanted);

// For readers: makes Rows of the selected columns. `column_at` is called once
// for each of `selection.Positions()`, in that order.
absl::StatusOr<Rows> AssembleRows(
    const Selection& selection,
    absl::FunctionRef<absl::StatusOr<ArrayPtr>(int position)> column_at);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_READER_H_
