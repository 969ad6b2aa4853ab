// Arrow's values as JSON, for which Arrow has no writer.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_WRITE_JSON_CELL_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_WRITE_JSON_CELL_H_

#include <cstdint>
#include <string>

#include "arrow/type_fwd.h"

namespace tine::internal::table {

// A float has the fewest digits that read back the same, and is null if it is
// NaN or infinite. Binary is a base64 string, a struct is an object, and what
// else JSON lacks, such as a date or a decimal, is Arrow's text for it.
void AppendJson(const arrow::Array& array, int64_t index, std::string& json);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_WRITE_JSON_CELL_H_
