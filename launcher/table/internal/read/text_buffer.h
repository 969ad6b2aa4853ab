// A window that moves over a text file, and counts its lines. A line ends with
// LF, CR or both.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_TEXT_BUFFER_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_TEXT_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/serialization/formats/internal/input_file.h"

namespace tine::internal::table {

// How much of a file's start is searched for the names of its columns.
inline constexpr size_t kSampleBytes = 1 << 20;

// The position of the first CR or LF at or after `from`, or else text.size().
size_t FindLineEnd(std::string_view text, size_t from = 0);

// The error for a row past kMaxTableRowBytes.
absl::Status RowTooLarge();

class TextBuffer {
 public:
  // Reads kSampleBytes, and passes over a byte order mark and empty lines.
  // kDataLoss if the file is of a known kind that is not UTF-8 text.
  static absl::StatusOr<TextBuffer> Open(InputFile file);

  // What has been read and not yet consumed. Valid until the next read.
  std::string_view text() const {
    return std::string_view(buffer_).substr(consumed_);
  }
  // Whether text() reaches the end of the file.
  bool reaches_end() const { return offset_ == file_.size; }
  // Whether ReadMore would add to text(), which ends just past the limit on a
  // row's size.
  bool can_grow() const;
  // The line on which text() starts, from 1.
  int64_t line() const { return line_; }

  // Up to kSampleBytes of the file, from `skipped` bytes past the start of
  // text(). Empty at the file's end.
  absl::StatusOr<std::string> Peek(size_t skipped) const;

  absl::Status ReadMore();
  void Consume(size_t count);
  // Consumes `count` bytes, which may be more than text() has, and then up to
  // the next line's start, however far that is.
  absl::Status SkipLine(size_t count = 0);

 private:
  explicit TextBuffer(InputFile file) : file_(std::move(file)) {}

  InputFile file_;
  size_t offset_ = 0;  // In the file, of the end of `buffer_`.
  std::string buffer_;
  size_t consumed_ = 0;
  int64_t line_ = 1;
  bool after_return_ = false;  // Whether the last byte consumed was CR.
};

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_TEXT_BUFFER_H_
