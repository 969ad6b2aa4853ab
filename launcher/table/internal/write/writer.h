// Writes a job's output, a few rows at a time. Not thread-safe.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_WRITE_WRITER_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_WRITE_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/launcher/table/internal/cells/cells.h"

namespace tine::internal::table {

inline constexpr std::string_view kErrorColumn = "error";

enum class OutputFormat { kParquet, kJsonLines, kNpy };

// By the extension, in any case.
absl::StatusOr<OutputFormat> OutputFormatOf(const std::filesystem::path& path);

class TableWriter {
 public:
  virtual ~TableWriter() = default;

  // Called at least once, and always with the same columns: the ids, unless the
  // format is .npy; the results, unless no row has any; and kErrorColumn.
  virtual absl::Status Write(const BatchPtr& rows) = 0;
  // Writes the rest. The caller then commits the file.
  virtual absl::Status Finish() = 0;
};

struct NpyLayout {
  int64_t rows = 0;
  DType dtype = DType::kFloat32;  // Of the results.
  std::vector<int64_t> row_shape = {};
  // Whether a result is null. Integers and booleans are then written as
  // float64, which has NaN.
  bool has_nulls = false;
};

// The file outlives the writer.
std::unique_ptr<TableWriter> MakeParquetWriter(AtomicFile& file);
std::unique_ptr<TableWriter> MakeJsonLinesWriter(AtomicFile& file);
absl::StatusOr<std::unique_ptr<TableWriter>> MakeNpyWriter(AtomicFile& file,
                                                           NpyLayout layout);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_WRITE_WRITER_H_
