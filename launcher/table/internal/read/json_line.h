// Takes one line of a JSON Lines file apart into the texts of its values.
// Arrow's reader would infer types, which can differ from block to block, and
// would fail a whole block for one bad line.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_JSON_LINE_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_JSON_LINE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace tine::internal::table {

struct JsonMember {
  enum class Kind { kNull, kString, kInteger, kOther };

  std::string key;
  Kind kind = Kind::kNull;  // kInteger is one that fits an int64_t.
  // A string's contents, or any other value's JSON without white space.
  std::string text = {};
};

// Replaces `members` with those of the object that `line` is. If the line is
// malformed, they are those that came whole before the fault. NaN, which Python
// writes for a missing value, counts as null.
absl::Status ParseJsonLine(std::string_view line,
                           std::vector<JsonMember>& members);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_JSON_LINE_H_
