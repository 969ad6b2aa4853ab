#include "tine/launcher/batch/internal/io/json_text.h"

#include <algorithm>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tine/core/os/internal/status.h"

namespace tine::internal::batch {

absl::StatusOr<std::string> OneLineOfJson(std::string json) {
  // The parser skips a byte order mark, and stops at a zero byte.
  if (json.starts_with("\xef") || absl::StrContains(json, '\0') ||
      !nlohmann::json::accept(json)) {
    constexpr size_t kExcerpt = 80;
    return absl::InvalidArgumentError(
        absl::StrCat("The batch function's result is not JSON: ",
                     Printable(json.substr(0, kExcerpt))));
  }
  // In valid JSON these can only be white space.
  std::ranges::replace(json, '\n', ' ');
  std::ranges::replace(json, '\r', ' ');
  return json;
}

}  // namespace tine::internal::batch
