// Checks that all of a job's results fit into one output of its format.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_WRITE_RESULT_COLUMNS_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_WRITE_RESULT_COLUMNS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/cells/cells.h"
#include "tine/launcher/table/internal/write/writer.h"

namespace tine::internal::table {

// The first results that it sees set the columns. Not thread-safe.
class ResultColumns {
 public:
  // `what_to_delete` names the output and its record, for messages.
  ResultColumns(OutputFormat format, std::string id_column,
                std::string what_to_delete)
      : format_(format),
        id_column_(std::move(id_column)),
        what_to_delete_(std::move(what_to_delete)) {}

  // `results` as the output takes them: every column nullable and
  // InPlainLayout, and none that is named as the id column is. kInvalidArgument
  // if they differ from earlier ones, or if the format cannot hold them.
  absl::StatusOr<BatchPtr> Accept(const BatchPtr& results);

  // Null until some results are accepted.
  const std::shared_ptr<arrow::Schema>& schema() const { return schema_; }
  // For an .npy file of the results so far. Its `rows` is not set.
  NpyLayout npy_layout() const;

 private:
  absl::Status CheckFirst(const arrow::Schema& schema);
  absl::Status CheckShapes(Cells cells, size_t depth);

  OutputFormat format_;
  std::string id_column_;
  std::string what_to_delete_;
  std::shared_ptr<arrow::Schema> schema_;
  DType dtype_ = DType::kFloat32;
  // The length of the lists at each depth, once one has been seen.
  std::vector<std::optional<int64_t>> lengths_;
  bool has_nulls_ = false;
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_WRITE_RESULT_COLUMNS_H_
