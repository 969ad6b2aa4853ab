// Telling whether a row still has the cells that it had. Records store these
// digests, and docs/tables.md says how they are computed.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_DIGEST_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_DIGEST_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "arrow/type_fwd.h"

namespace tine::internal::table {

// A digest depends on the columns' names, types and values, and not on how
// Arrow has laid them out. Not thread-safe.
class RowDigester {
 public:
  explicit RowDigester(const arrow::RecordBatch& rows);

  // kResourceExhausted if the row is past kMaxTableRowBytes.
  absl::StatusOr<uint64_t> Digest(int64_t row);

 private:
  bool IsTooLarge() const;
  void AppendCell(const arrow::Array& array, int64_t index);
  void AppendAsText(const arrow::Array& array, int64_t index);
  void AppendContents(const void* data, size_t size);
  void AppendCount(uint64_t count);

  arrow::ArrayVector columns_;
  uint64_t schema_digest_ = 0;
  std::string bytes_;  // Of the current row.
  size_t contents_size_ = 0;
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_RECORD_ROW_DIGEST_H_
