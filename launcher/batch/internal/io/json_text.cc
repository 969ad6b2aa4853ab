#include "tine/launcher/batch/internal/io/json_text.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tine/core/os/internal/status.h"

namespace tine::internal::batch {
namespace {

// The length of the character of two to four bytes at the start, or 0.
size_t MultibyteLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  const std::string alone = absl::StrCat("\"", text.substr(0, length), "\"");
  return nlohmann::json::accept(alone) ? length : 0;
}

}  // namespace

std::string QuoteJson(std::string_view name) {
  std::string json = "\"";
  while (!name.empty()) {
    const auto byte = static_cast<uint8_t>(name[0]);
    const size_t length = byte < 0x80 ? 1 : MultibyteLength(name);
    if (length == 0 || byte < 0x20 || byte == 0x7f) {
      absl::StrAppend(&json, length == 0 ? "\\udc" : "\\u00",
                      absl::Hex(byte, absl::kZeroPad2));
    } else {
      absl::StrAppend(&json, byte == '"' || byte == '\\' ? "\\" : "",
                      name.substr(0, length));
    }
    name.remove_prefix(std::max<size_t>(length, 1));
  }
  return json + "\"";
}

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
