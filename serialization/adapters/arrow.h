// Apache Arrow's record batches. Including this makes
// std::shared_ptr<arrow::RecordBatch> sendable (see codec.h), so Share, Freeze
// and Serialize take it too. Depend on @tine//:arrow.
//
//   int64_t Count(std::shared_ptr<arrow::RecordBatch> rows);
//   tine::Launch(context, &Count, rows);
//
// A batch travels as one tensor that holds an Arrow IPC stream. The sender
// copies just the rows that the batch shows. The receiver's columns point into
// the memory that arrived, and keep it alive. It checks every offset, index and
// string first, and a batch that fails gives kInvalidArgument. A null pointer
// arrives as one.
//
// Nothing here blocks or starts a thread, and all is thread-safe.

#ifndef TINE_SERIALIZATION_ADAPTERS_ARROW_H_
#define TINE_SERIALIZATION_ADAPTERS_ARROW_H_

#include <memory>

#include "absl/status/statusor.h"
#include "arrow/record_batch.h"  // IWYU pragma: export
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/codec.h"

namespace tine {

// The tensor is of int64, so that it has the alignment that Arrow needs. It is
// empty for a null pointer.
template <>
struct Codec<std::shared_ptr<arrow::RecordBatch>> {
  static absl::StatusOr<Tensor> TineGetState(
      const std::shared_ptr<arrow::RecordBatch>& batch);
  static absl::StatusOr<std::shared_ptr<arrow::RecordBatch>> TineFromState(
      Tensor stream);
};

}  // namespace tine

#endif  // TINE_SERIALIZATION_ADAPTERS_ARROW_H_
