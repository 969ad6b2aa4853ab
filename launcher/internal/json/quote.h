// Writes any bytes as a JSON string that is safe to print.

#ifndef TINE_LAUNCHER_INTERNAL_JSON_QUOTE_H_
#define TINE_LAUNCHER_INTERNAL_JSON_QUOTE_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tine::internal {

// What becomes of a byte XX that is not part of valid UTF-8.
enum class InvalidByte : uint8_t {
  // \udcXX, which is how Python spells such a file name. Strict parsers refuse
  // it.
  kSurrogate,
  // The four characters \xXX.
  kText,
};

// `name` as a JSON string. Characters are escaped as by EscapeUnprintable.
std::string QuoteJson(std::string_view name,
                      InvalidByte invalid = InvalidByte::kSurrogate);

// The same JSON value, with \uXXXX for each character in its strings that could
// command a terminal, reorder text or be taken for a line break.
std::string EscapeUnprintable(std::string_view json,
                              InvalidByte invalid = InvalidByte::kSurrogate);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_JSON_QUOTE_H_
