// Makes the text for one line of a JSON Lines file.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_JSON_TEXT_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_JSON_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tine::internal::batch {

// `json` with no line breaks, or kInvalidArgument if it is not valid JSON.
absl::StatusOr<std::string> OneLineOfJson(std::string json);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_JSON_TEXT_H_
