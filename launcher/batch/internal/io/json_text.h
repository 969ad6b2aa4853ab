// Makes the text for one line of a JSON Lines file.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_JSON_TEXT_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_JSON_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tine::internal::batch {

// `name` as a JSON string. A byte XX that is not part of valid UTF-8 becomes
// \udcXX, which is how Python spells such a file name. Other characters are
// escaped as by EscapeUnprintable.
std::string QuoteJson(std::string_view name);

// The same JSON value, with \uXXXX for each character in its strings that could
// command a terminal, reorder text or be taken for a line break.
std::string EscapeUnprintable(std::string_view json);

// `json` with no line breaks, or kInvalidArgument if it is not valid JSON.
absl::StatusOr<std::string> OneLineOfJson(std::string json);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_JSON_TEXT_H_
