#include "png.h"

#include <csetjmp>
#include <cstdio>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/examples/jobs/classify_images/decoders.h"
#include "tine/examples/jobs/classify_images/orientation.h"

namespace vision {
namespace {

// libpng leaves by longjmp, so all that has a destructor is a member.
class PngDecoder {
 public:
  explicit PngDecoder(std::FILE* file) : file_(file) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<Picture> Decode() {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, &OnError,
                                  [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) return absl::InternalError("Cannot start libpng");
    if (setjmp(png_jmpbuf(png_)) == 0) Read();
    return std::move(result_);
  }

 private:
  [[noreturn]] static void OnError(png_structp png, png_const_charp text) {
    auto& self = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    self.result_ = absl::DataLossError(
        std::feof(self.file_)
            ? "The PNG file is truncated. Copy it again"
            : absl::StrCat("Cannot decode the PNG file: ", text));
    png_longjmp(png, 1);
  }

  [[gnu::noinline]] void Read() {
    png_init_io(png_, file_);
    // kMaxPixels is the limit, and has the better message.
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png_, info_);
    result_ = Picture::Allocate(png_get_image_width(png_, info_),
                                png_get_image_height(png_, info_));
    if (!result_.ok()) return;

    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < result_->height(); ++y) {
        png_read_row(png_, result_->at(0, y), nullptr);
      }
    }
    // The metadata may follow the pixels.
    png_read_end(png_, info_);
    result_->Orient(Orientation());
  }

  int Orientation() const {
    const std::string_view xmp = Text("XML:com.adobe.xmp");
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      return OrientationIn({reinterpret_cast<const char*>(exif), size}, xmp);
    }
    return OrientationIn(DecodeRawProfile(Text("Raw profile type exif")), xmp);
  }

  // The last text chunk with this keyword, uncompressed; or empty.
  std::string_view Text(std::string_view keyword) const {
    png_textp chunks = nullptr;
    for (int i = png_get_text(png_, info_, &chunks, nullptr) - 1; i >= 0; --i) {
      if (chunks[i].key == keyword) return chunks[i].text;
    }
    return {};
  }

  std::FILE* file_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  absl::StatusOr<Picture> result_;
};

}  // namespace

absl::StatusOr<Picture> DecodePng(std::FILE* file) {
  return PngDecoder(file).Decode();
}

}  // namespace vision
