#include "tine/launcher/process/byte_size.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tine {

bool AbslParseFlag(std::string_view text, ByteSize* size, std::string* error) {
  const std::string lower =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view rest = lower;
  if (!absl::ConsumeSuffix(&rest, "ib")) absl::ConsumeSuffix(&rest, "b");
  // 0 if there is no unit.
  const size_t power =
      rest.empty() ? 0 : std::string_view("kmgt").find(rest.back()) + 1;
  if (power != 0) rest.remove_suffix(1);
  double number = 0;
  if (absl::SimpleAtod(rest, &number)) {
    const double bytes =
        std::ceil(std::ldexp(number, 10 * static_cast<int>(power)));
    if (number >= 0 && bytes <= 0x1p53) {
      size->bytes = static_cast<uint64_t>(bytes);
      return true;
    }
  }
  *error = "must be a size such as 512MiB or 1.5G";
  return false;
}

std::string AbslUnparseFlag(ByteSize size) { return absl::StrCat(size.bytes); }

}  // namespace tine
