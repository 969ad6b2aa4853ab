// Shows a table as text, for tests to compare.

#ifndef TINE_TESTS_TABLE_READ_BACK_H_
#define TINE_TESTS_TABLE_READ_BACK_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/launcher/table/internal/read/columns.h"

namespace tine::test {

using Lines = std::vector<std::string>;

// A line for each row of a file or a folder: its id and its cells as JSON, with
// spaces between them. A row that cannot be read has "!" and its error in place
// of its cells.
absl::StatusOr<Lines> ReadBack(const std::filesystem::path& path,
                               internal::table::WantedColumns wanted = {});

}  // namespace tine::test

#endif  // TINE_TESTS_TABLE_READ_BACK_H_
