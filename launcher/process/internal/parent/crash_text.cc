#include "tine/launcher/process/internal/parent/crash_text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Templates can make a name thousands of bytes long.
constexpr size_t kLongestName = 200;

std::string Demangled(std::string_view line) {
  const size_t space = line.find(" _Z");
  if (!line.starts_with("  #") || space == std::string_view::npos) {
    return std::string(line);
  }
  const size_t end = std::min(line.find(' ', space + 1), line.size());
  const std::string mangled(line.substr(space + 1, end - space - 1));
  const std::string name = Demangle(mangled.c_str());
  return absl::StrCat(line.substr(0, space + 1), name.substr(0, kLongestName),
                      name.size() > kLongestName ? "..." : "",
                      line.substr(end));
}

}  // namespace

std::string FormatCrashText(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    absl::StrAppend(&lines, "\n", Printable(Demangled(line)));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return lines;
}

}  // namespace tine::internal
