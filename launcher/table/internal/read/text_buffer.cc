#include "tine/launcher/table/internal/read/text_buffer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/limits.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal::table {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
// Room for the largest row and the byte that ends it.
constexpr size_t kLargestWindow = kMaxTableRowBytes + 1;

absl::Status CheckIsText(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    return absl::DataLossError("This is UTF-16 text. Save it as UTF-8");
  }
  if (start.starts_with("PK\x03\x04")) {
    return absl::DataLossError(
        "This is a workbook or a zip archive. Save it as CSV, or unzip it");
  }
  if (start.starts_with("PAR1\x15")) {
    return absl::DataLossError("This is a Parquet file. Name it .parquet");
  }
  return LooksLikeJsonObject(start) ? absl::OkStatus()
                                    : RefuseOtherKinds(start);
}

}  // namespace

size_t FindLineEnd(std::string_view text, size_t from) {
  while (from < text.size() && text[from] != '\n' && text[from] != '\r') ++from;
  return from;
}

absl::Status RowTooLarge() {
  return absl::ResourceExhaustedError(
      absl::StrCat("The row is past the limit of ", kMaxTableRowBytes >> 20,
                   " MiB. Split it, or keep its data in a file that it names"));
}

absl::StatusOr<TextBuffer> TextBuffer::Open(InputFile file) {
  TextBuffer buffer(std::move(file));
  TINE_RETURN_IF_ERROR(buffer.ReadMore());
  TINE_RETURN_IF_ERROR(CheckIsText(buffer.text()));
  if (buffer.text().starts_with(kByteOrderMark)) {
    buffer.Consume(kByteOrderMark.size());
  }
  buffer.Consume(
      std::min(buffer.text().find_first_not_of("\r\n"), buffer.text().size()));
  return buffer;
}

bool TextBuffer::can_grow() const {
  return !reaches_end() && text().size() < kLargestWindow;
}

absl::StatusOr<std::string> TextBuffer::Peek(size_t skipped) const {
  const size_t from = offset_ - text().size() + skipped;
  std::string piece(std::min(kSampleBytes, file_.size - from), '\0');
  TINE_RETURN_IF_ERROR(file_.ReadAt(from, piece.size(), piece.data()));
  return piece;
}

absl::Status TextBuffer::ReadMore() {
  buffer_.erase(0, std::exchange(consumed_, 0));
  const size_t kept = buffer_.size();
  // Doubling keeps the time linear, since a caller scans a row from its start.
  const size_t count = std::min({std::max(kept, kSampleBytes),
                                 kLargestWindow - kept, file_.size - offset_});
  buffer_.resize(kept + count);
  TINE_RETURN_IF_ERROR(file_.ReadAt(offset_, count, buffer_.data() + kept));
  offset_ += count;
  return absl::OkStatus();
}

void TextBuffer::Consume(size_t count) {
  const std::string_view passed = text().substr(0, count);
  for (const char c : passed) {
    if (c == '\r' || (c == '\n' && !after_return_)) ++line_;
    after_return_ = c == '\r';
  }
  consumed_ += passed.size();
}

absl::Status TextBuffer::SkipLine(size_t count) {
  while (count > text().size() && !reaches_end()) {
    count -= text().size();
    Consume(text().size());
    TINE_RETURN_IF_ERROR(ReadMore());
  }
  Consume(count);
  while (true) {
    const size_t end = FindLineEnd(text());
    const bool found = end < text().size();
    Consume(end + 1);
    if (found || reaches_end()) return absl::OkStatus();
    TINE_RETURN_IF_ERROR(ReadMore());
  }
}

}  // namespace tine::internal::table
