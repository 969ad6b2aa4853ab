#include "tine/examples/jobs/classify_images/picture.h"

#include <cerrno>
#include <cstdio>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/examples/jobs/classify_images/decoders.h"

namespace vision {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

}  // namespace

absl::StatusOr<Picture> Picture::Allocate(int64_t width, int64_t height) {
  if (width * height > kMaxPixels) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "The picture is ", width, " by ", height, ", past the limit of ",
        kMaxPixels / 1'000'000, " million pixels. Scale it down"));
  }
  Picture picture;
  picture.pixels_ =
      std::make_unique_for_overwrite<uint8_t[]>(3 * width * height);
  picture.corner_ = picture.pixels_.get();
  picture.width_ = static_cast<int>(width);
  picture.height_ = static_cast<int>(height);
  picture.row_step_ = 3 * width;
  return picture;
}

void Picture::Orient(int orientation) {
  if (orientation > 4) {
    std::swap(width_, height_);
    std::swap(column_step_, row_step_);
  }
  const int mirroring = (orientation - 1) % 4;
  if (mirroring == 1 || mirroring == 2) {
    corner_ = at(width_ - 1, 0);
    column_step_ = -column_step_;
  }
  if (mirroring == 2 || mirroring == 3) {
    corner_ = at(0, height_ - 1);
    row_step_ = -row_step_;
  }
}

absl::StatusOr<Picture> ReadPicture(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, CloseFile> file(
      std::fopen(path.c_str(), "rbe"));
  if (!file) return absl::ErrnoToStatus(errno, "Cannot open the file");
  char buffer[24];
  const std::string_view start(
      buffer, std::fread(buffer, 1, sizeof(buffer), file.get()));
  if (std::ferror(file.get()) || std::fseek(file.get(), 0, SEEK_SET) != 0) {
    return absl::ErrnoToStatus(errno, "Cannot read the file");
  }
  if (start.starts_with("\xFF\xD8")) return DecodeJpeg(file.get());
  if (start.starts_with("\x89PNG")) return DecodePng(file.get());
  if (start.empty()) return absl::DataLossError("The file is empty");
  if (start.starts_with("version https://git-lfs")) {
    return absl::DataLossError(
        "The file is a Git LFS pointer. Run `git lfs pull`");
  }
  return absl::DataLossError(
      "The file is neither JPEG nor PNG, whatever its name. Convert it");
}

}  // namespace vision
