#include "tine/launcher/internal/json/quote.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Moves the first character of `text`, which is DEL or not ASCII, to `json`.
void MoveCharacter(std::string_view& text, InvalidByte invalid,
                   std::string& json) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  const std::string_view character = text.substr(0, length);
  if (Printable(character) == character) {
    json.append(character);
  } else if (nlohmann::json::accept(absl::StrCat("\"", character, "\""))) {
    const std::string quoted =
        nlohmann::json(character).dump(-1, ' ', /*ensure_ascii=*/true);
    json.append(quoted, 1, quoted.size() - 2);
  } else {
    absl::StrAppend(&json, invalid == InvalidByte::kText ? R"(\\x)" : "\\udc",
                    absl::Hex(lead, absl::kZeroPad2));
    text.remove_prefix(1);
    return;
  }
  text.remove_prefix(character.size());
}

}  // namespace

std::string QuoteJson(std::string_view name, InvalidByte invalid) {
  std::string json = "\"";
  for (const char c : name) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte < 0x20) {
      absl::StrAppend(&json, "\\u00", absl::Hex(byte, absl::kZeroPad2));
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return EscapeUnprintable(json + "\"", invalid);
}

std::string EscapeUnprintable(std::string_view json, InvalidByte invalid) {
  std::string escaped;
  escaped.reserve(json.size());
  while (true) {
    const auto plain =
        std::ranges::find_if(json, [](uint8_t byte) { return byte >= 0x7f; }) -
        json.begin();
    escaped.append(json.substr(0, plain));
    json.remove_prefix(plain);
    if (json.empty()) return escaped;
    MoveCharacter(json, invalid, escaped);
  }
}

}  // namespace tine::internal
