// Any bytes, taken as EXIF, XMP or a raw profile, give one of the eight
// orientations.

#include <string>
#include <string_view>
#include <vector>

#include "tine/examples/jobs/classify_images/orientation.h"
#include "tine/tests/fuzz/fuzz_target.h"

using tine::fuzz::Require;

std::vector<std::string> tine::fuzz::Seeds() {
  using std::string_literals::operator""s;
  return {"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"s,
          "II*\0\x08\0\0\0\x01\0\x12\x01\x04\0\x01\0\0\0\x08\0\0\0"s,
          "<a tiff:Orientation=\"6\"/><tiff:Orientation>3</tiff:Orientation>",
          "\nexif\n22\n4d4d002a000000080001\n011200030000000100060000\n"};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // A string's spare room would hide a read past the end.
  const std::vector<char> exact(data, data + size);
  const std::string_view bytes(exact.data(), exact.size());
  const std::string profile = vision::DecodeRawProfile(bytes);
  Require(2 * profile.size() <= size);
  for (const int orientation :
       {vision::OrientationIn(bytes, ""), vision::OrientationIn("", bytes),
        vision::OrientationIn(profile, "")}) {
    Require(orientation >= 1 && orientation <= 8);
  }
  return 0;
}
