// Finds a CSV file's delimiter and header, below any title or notes.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_CSV_HEADER_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_CSV_HEADER_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/read/csv_record.h"

namespace tine::internal::table {

struct CsvHeader {
  CsvDialect dialect;
  // At least one. They have no spaces around them, and the last is not empty.
  std::vector<std::string> names;
  size_t end = 0;    // Where the header ends in the sample.
  size_t cells = 0;  // With those after `names`, which are empty.
};

// The header is the first record of `sample` that has all the `wanted` names,
// under any of the delimiters comma, semicolon, tab and bar, unless that is a
// title above another such record. If none has, or no name is wanted, it is the
// first that is as wide as most.
//
// kInvalidArgument if there is none, if another line could be the header too,
// or if no name is wanted and it holds a number. `more_follows` says that the
// file is longer.
absl::StatusOr<CsvHeader> FindCsvHeader(std::string_view sample,
                                        bool more_follows,
                                        const std::vector<std::string>& wanted);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_CSV_HEADER_H_
