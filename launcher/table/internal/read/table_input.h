// A job's input, one file or a folder of them, as one sequence of rows.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_TABLE_INPUT_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_TABLE_INPUT_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/options.h"
#include "tine/launcher/table/internal/read/columns.h"
#include "tine/launcher/table/internal/read/reader.h"

namespace tine::internal::table {

struct TableInput {
  struct File {
    std::filesystem::path path;
    std::string name;  // Its path from the folder; empty if there is no folder.
  };

  std::vector<File> files;  // In order of name.
  WantedColumns wanted;
  std::map<std::string, int64_t> skipped = {};  // As in BatchReport.
};

// Lists the files that the options name, but for the job's canonical `output`.
absl::StatusOr<TableInput> ListTableInput(const BatchOptions& options,
                                          const std::filesystem::path& output);

// Reads only the start of each file, and fails if one lacks a wanted column.
absl::Status CheckColumns(const TableInput& input);

// Rows that follow each other in one file.
struct Chunk {
  const TableInput::File* file = nullptr;
  int64_t first_row = 0;  // In that file, from 0.
  Rows rows;
};

// One pass over an input, which outlives it. Not thread-safe.
class ChunkReader {
 public:
  explicit ChunkReader(const TableInput& input) : input_(input) {}

  // At least one row, or null at the end.
  absl::StatusOr<std::shared_ptr<const Chunk>> Next();

 private:
  const TableInput& input_;
  size_t file_ = 0;
  std::unique_ptr<TableReader> reader_;  // Null between files.
  int64_t next_row_ = 0;
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_TABLE_INPUT_H_
