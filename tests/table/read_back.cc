#include "tine/tests/table/read_back.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "arrow/record_batch.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/read/table_input.h"
#include "tine/launcher/table/internal/write/json_cell.h"
#include "tine/serialization/adapters/internal/arrow_status.h"

namespace tine::test {

absl::StatusOr<Lines> ReadBack(const std::filesystem::path& path,
                               internal::table::WantedColumns wanted) {
  namespace table = internal::table;
  TINE_ASSIGN_OR_RETURN(table::TableInput input,
                        table::ListTableInput({.inputs = path}, {}));
  input.wanted = std::move(wanted);
  table::ChunkReader reader(input);
  Lines lines;
  while (true) {
    TINE_ASSIGN_OR_RETURN(const auto chunk, reader.Next());
    if (chunk == nullptr) return lines;
    const table::Rows& rows = chunk->rows;
    TINE_RETURN_IF_ERROR(internal::FromArrow(rows.columns->Validate()));
    for (int64_t row = 0; row < rows.columns->num_rows(); ++row) {
      Lines cells;
      if (rows.ids) table::AppendJson(*rows.ids, row, cells.emplace_back());
      if (rows.errors.contains(row)) {
        cells.push_back(absl::StrCat("!", rows.errors.at(row).message()));
      } else {
        for (const auto& column : rows.columns->columns()) {
          table::AppendJson(*column, row, cells.emplace_back());
        }
      }
      lines.push_back(absl::StrJoin(cells, " "));
    }
  }
}

}  // namespace tine::test
