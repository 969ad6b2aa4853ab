// Which way up a picture's metadata says that it is, by Pillow's rules.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_ORIENTATION_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_ORIENTATION_H_

#include <string>
#include <string_view>

namespace vision {

// What precedes the TIFF header of an EXIF block in a JPEG file.
inline constexpr std::string_view kExifLabel("Exif\0\0", 6);

// EXIF's number for the orientation, from 1 (upright) to 8. `exif` may start
// with kExifLabel. The XMP packet counts only if `exif` gives no orientation.
// Either may be empty or damaged; if neither gives one, the picture is upright.
int OrientationIn(std::string_view exif, std::string_view xmp);

// The bytes of a "raw profile", which is how ImageMagick keeps EXIF in a PNG
// text chunk: an empty line, a name, a length, and then lines of hexadecimal.
// Empty if the text is damaged.
std::string DecodeRawProfile(std::string_view text);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_ORIENTATION_H_
