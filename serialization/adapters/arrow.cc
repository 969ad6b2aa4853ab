#include "tine/serialization/adapters/arrow.h"

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "arrow/buffer.h"
#include "arrow/io/memory.h"
#include "arrow/ipc/options.h"
#include "arrow/ipc/reader.h"
#include "arrow/ipc/writer.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/adapters/internal/arrow_status.h"

namespace tine {
namespace {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;
using internal::FromArrow;

// Past this size a tensor travels in a recycled buffer, so building it in one
// saves a copy.
constexpr int64_t kMaxBytesInMessage = 64 << 10;

class TensorBuffer final : public arrow::Buffer {
 public:
  explicit TensorBuffer(Tensor tensor)
      : Buffer(static_cast<const uint8_t*>(tensor.raw_data()),
               static_cast<int64_t>(tensor.nbytes())),
        tensor_(std::move(tensor)) {}

 private:
  Tensor tensor_;
};

arrow::Status WriteStream(const arrow::RecordBatch& batch,
                          arrow::io::OutputStream& sink) {
  auto options = arrow::ipc::IpcWriteOptions::Defaults();
  options.use_threads = false;
  options.allow_64bit = true;
  ARROW_ASSIGN_OR_RAISE(const auto writer, arrow::ipc::MakeStreamWriter(
                                               &sink, batch.schema(), options));
  ARROW_RETURN_NOT_OK(writer->WriteRecordBatch(batch));
  return writer->Close();
}

arrow::Result<BatchPtr> ReadStream(Tensor stream) {
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  arrow::io::BufferReader source(
      std::make_shared<TensorBuffer>(std::move(stream)));
  ARROW_ASSIGN_OR_RAISE(
      const auto reader,
      arrow::ipc::RecordBatchStreamReader::Open(&source, options));
  ARROW_ASSIGN_OR_RAISE(BatchPtr batch, reader->Next());
  if (batch == nullptr) return arrow::Status::Invalid("It has only a schema");
  ARROW_RETURN_NOT_OK(batch->ValidateFull());
  return batch;
}

absl::Status Malformed(const arrow::Status& status) {
  return internal::WithContext(
      absl::InvalidArgumentError(FromArrow(status).message()),
      "The Arrow record batch is malformed");
}

}  // namespace

absl::StatusOr<Tensor> Codec<BatchPtr>::TineGetState(const BatchPtr& batch) {
  if (batch == nullptr) return Tensor::Empty({0}, {.dtype = DType::kInt64});
  // The writer trusts the lengths of a batch's buffers.
  if (const arrow::Status valid = batch->Validate(); !valid.ok()) {
    return Malformed(valid);
  }
  arrow::io::MockOutputStream counter;
  TINE_RETURN_IF_ERROR(FromArrow(WriteStream(*batch, counter)));
  // Every part of a stream is padded to 8 bytes.
  const int64_t size = counter.GetExtentBytesWritten();
  TINE_ASSIGN_OR_RETURN(
      Tensor stream,
      Tensor::Empty({size / 8}, {.dtype = DType::kInt64,
                                 .recycled = size > kMaxBytesInMessage}));
  arrow::io::FixedSizeBufferWriter sink(std::make_shared<arrow::MutableBuffer>(
      static_cast<uint8_t*>(stream.raw_data()), stream.nbytes()));
  TINE_RETURN_IF_ERROR(FromArrow(WriteStream(*batch, sink)));
  return stream;
}

absl::StatusOr<BatchPtr> Codec<BatchPtr>::TineFromState(Tensor stream) {
  TINE_RETURN_IF_ERROR(stream.values<const int64_t>().status());
  if (stream.size() == 0) return nullptr;
  arrow::Result<BatchPtr> batch = ReadStream(std::move(stream));
  if (!batch.ok()) return Malformed(batch.status());
  return *std::move(batch);
}

}  // namespace tine
