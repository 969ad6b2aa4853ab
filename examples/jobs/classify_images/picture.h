// Reading JPEG and PNG files as upright 8-bit RGB.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_PICTURE_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_PICTURE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace vision {

// A larger picture is refused by its header, with kResourceExhausted.
inline constexpr int64_t kMaxPixels = 200'000'000;

class Picture {
 public:
  // Row-major, with unspecified pixels.
  static absl::StatusOr<Picture> Allocate(int64_t width, int64_t height);

  int width() const { return width_; }
  int height() const { return height_; }
  // The red byte of a pixel; green and blue follow it.
  uint8_t* at(int x, int y) const {
    return corner_ + x * column_step_ + y * row_step_;
  }
  // The bytes from a pixel to the one on its right.
  ptrdiff_t column_step() const { return column_step_; }

  // Turns and mirrors the picture upright, without moving a pixel.
  // `orientation` is what OrientationIn gives.
  void Orient(int orientation);

 private:
  Picture() = default;

  std::unique_ptr<uint8_t[]> pixels_;
  uint8_t* corner_ = nullptr;
  int width_ = 0;
  int height_ = 0;
  ptrdiff_t column_step_ = 3;
  ptrdiff_t row_step_ = 0;
};

// Goes by the file's contents, not its name. Alpha and colour profiles are
// ignored, and 16-bit samples keep their high byte. A damaged or truncated file
// is kDataLoss. Blocks on the disk; thread-safe.
absl::StatusOr<Picture> ReadPicture(const std::filesystem::path& path);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_PICTURE_H_
