#include "tine/launcher/table/internal/read/arrow_file.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "arrow/buffer.h"
#include "arrow/io/interfaces.h"
#include "arrow/util/future.h"

namespace tine::internal::table {
namespace {

using BufferPtr = std::shared_ptr<arrow::Buffer>;

class ArrowFile final : public arrow::io::RandomAccessFile {
 public:
  explicit ArrowFile(InputFile file) : file_(std::move(file)) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override {
    return static_cast<int64_t>(file_.size);
  }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Status Seek(int64_t position) override {
    if (position < 0 || std::cmp_greater(position, file_.size)) {
      return arrow::Status::IOError("An offset points outside the file");
    }
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t count, void* to) override {
    count = Available(count);
    const absl::Status read = file_.ReadAt(position_, count, to);
    if (!read.ok()) return arrow::Status::IOError(read.message());
    position_ += count;
    return count;
  }

  arrow::Result<BufferPtr> Read(int64_t count) override {
    ARROW_ASSIGN_OR_RAISE(BufferPtr buffer,
                          arrow::AllocateBuffer(Available(count)));
    ARROW_RETURN_NOT_OK(Read(buffer->size(), buffer->mutable_data()));
    return buffer;
  }

  using RandomAccessFile::ReadAsync;
  arrow::Future<BufferPtr> ReadAsync(const arrow::io::IOContext& /*context*/,
                                     int64_t position, int64_t count,
                                     bool allow_short_read) override {
    return arrow::Future<BufferPtr>::MakeFinished(
        ReadAt(position, count, allow_short_read));
  }

 private:
  int64_t Available(int64_t count) const {
    return std::clamp<int64_t>(count, 0,
                               static_cast<int64_t>(file_.size) - position_);
  }

  InputFile file_;
  int64_t position_ = 0;
};

}  // namespace

std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(InputFile file) {
  return std::make_shared<ArrowFile>(std::move(file));
}

}  // namespace tine::internal::table
