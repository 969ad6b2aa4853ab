#include "tine/examples/jobs/classify_images/orientation.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"

namespace vision {
namespace {

std::optional<uint32_t> OrientationInExif(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;
  while (exif.starts_with(kExifLabel)) exif.remove_prefix(kExifLabel.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return std::nullopt;
  // Gives 0 past the end of the block.
  const auto number = [&](size_t offset, size_t bytes) {
    uint32_t value = 0;
    if (offset + bytes > exif.size()) return value;
    for (size_t i = 0; i < bytes; ++i) {
      const char byte = exif[offset + (big_endian ? i : bytes - 1 - i)];
      value = value << 8 | static_cast<uint8_t>(byte);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const bool is_long = number(entry + 2, 2) == 4;
    return number(entry + 8, is_long ? 4 : 2);
  }
  return std::nullopt;
}

// XMP may give a property as an attribute or as an element.
std::optional<uint32_t> OrientationInXmp(std::string_view xmp) {
  constexpr std::string_view kProperty = "tiff:Orientation";
  for (size_t at = 0; (at = xmp.find(kProperty)) != std::string_view::npos;) {
    xmp.remove_prefix(at + kProperty.size());
    for (const std::string_view opening : {"=\"", ">"}) {
      if (!xmp.starts_with(opening) || xmp == opening) continue;
      const char digit = xmp[opening.size()];
      if (absl::ascii_isdigit(digit)) return digit - '0';
    }
  }
  return std::nullopt;
}

}  // namespace

int OrientationIn(std::string_view exif, std::string_view xmp) {
  std::optional<uint32_t> found = OrientationInExif(exif);
  if (!found) found = OrientationInXmp(xmp);
  return found && *found >= 1 && *found <= 8 ? static_cast<int>(*found) : 1;
}

std::string DecodeRawProfile(std::string_view text) {
  constexpr size_t kHeaderLines = 3;
  std::vector<std::string> parts =
      absl::StrSplit(text, absl::MaxSplits('\n', kHeaderLines));
  if (parts.size() <= kHeaderLines) return {};
  std::erase_if(parts.back(), &absl::ascii_isspace);
  std::string bytes;
  return absl::HexStringToBytes(parts.back(), &bytes) ? bytes : std::string();
}

}  // namespace vision
