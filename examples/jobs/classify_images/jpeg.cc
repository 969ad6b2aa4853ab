#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/examples/jobs/classify_images/decoders.h"
#include "tine/examples/jobs/classify_images/orientation.h"

// This needs <cstdio> before it.
#include "jpeglib.h"

// Its codes depend on what jpeglib.h defines.
#include "jerror.h"

namespace vision {
namespace {

// Each scan is a pass over the whole picture. Encoders write about ten.
constexpr int kMaxScans = 500;
// Segments with this marker hold EXIF or XMP, after a label that says which.
constexpr int kMetadataMarker = JPEG_APP0 + 1;
constexpr std::string_view kXmpLabel = "http://ns.adobe.com/xap/1.0/";

// libjpeg leaves by longjmp, so all that has a destructor is a member.
class JpegDecoder {
 public:
  JpegDecoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = &OnError;
    errors_.emit_message = &OnMessage;
    progress_.progress_monitor = &OnProgress;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  absl::StatusOr<Picture> Decode(std::FILE* file) {
    if (setjmp(escape_) == 0) Read(file);
    return std::move(result_);
  }

 private:
  static JpegDecoder& Of(j_common_ptr info) {
    return *static_cast<JpegDecoder*>(info->client_data);
  }

  [[noreturn]] static void OnError(j_common_ptr info) {
    char text[JMSG_LENGTH_MAX];
    info->err->format_message(info, text);
    Of(info).result_ = absl::DataLossError(
        info->err->msg_code == JWRN_JPEG_EOF
            ? "The JPEG file is truncated. Copy it again"
            : absl::StrCat("Cannot decode the JPEG file: ", text));
    std::longjmp(Of(info).escape_, 1);
  }

  // After most warnings libjpeg would make up the pixels that it lacks.
  static void OnMessage(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool common_in_whole_files =
        code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
        code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !common_in_whole_files) OnError(info);
  }

  static void OnProgress(j_common_ptr info) {
    if (Of(info).info_.input_scan_number <= kMaxScans) return;
    Of(info).result_ = absl::ResourceExhaustedError(
        absl::StrCat("The JPEG file is past the limit of ", kMaxScans,
                     " scans. Save it again"));
    std::longjmp(Of(info).escape_, 1);
  }

  [[gnu::noinline]] void Read(std::FILE* file) {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_stdio_src(&info_, file);
    jpeg_save_markers(&info_, kMetadataMarker, 0xFFFF);
    jpeg_read_header(&info_, TRUE);
    result_ = Picture::Allocate(info_.image_width, info_.image_height);
    if (!result_.ok()) return;

    const bool has_inks = info_.out_color_space == JCS_CMYK;
    if (has_inks) {
      inks_.resize(size_t{4} * info_.image_width);
    } else {
      info_.out_color_space = JCS_RGB;
    }
    jpeg_start_decompress(&info_);
    for (int y = 0; y < result_->height(); ++y) {
      JSAMPROW row = has_inks ? inks_.data() : result_->at(0, y);
      jpeg_read_scanlines(&info_, &row, 1);
      if (has_inks) InksToRgb(result_->at(0, y));
    }
    result_->Orient(Orientation());
  }

  // Files hold the inks inverted, as Adobe's programs began doing.
  void InksToRgb(uint8_t* rgb) const {
    for (size_t i = 0; i < inks_.size(); i += 4) {
      for (size_t ink = 0; ink < 3; ++ink) {
        *rgb++ = (inks_[i + ink] * inks_[i + 3] + 127) / 255;
      }
    }
  }

  int Orientation() const {
    std::string exif;  // A long block spans several segments.
    std::string_view xmp;
    for (auto* marker = info_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<char*>(marker->data),
                                  marker->data_length);
      if (data.starts_with(kExifLabel)) exif += data.substr(kExifLabel.size());
      if (data.starts_with(kXmpLabel)) xmp = data;
    }
    return OrientationIn(exif, xmp);
  }

  jpeg_decompress_struct info_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf escape_ = {};
  std::vector<uint8_t> inks_;
  absl::StatusOr<Picture> result_;
};

}  // namespace

absl::StatusOr<Picture> DecodeJpeg(std::FILE* file) {
  return JpegDecoder().Decode(file);
}

}  // namespace vision
