// Makes the model's inputs from a row of the table.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_FEED_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_FEED_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "arrow/type_fwd.h"
#include "tine/examples/jobs/onnx_batch/model/batcher.h"
#include "tine/examples/jobs/onnx_batch/plan.h"

namespace onnx_batch {

// For BatchOptions::columns. Empty, which asks for all, if some are optional.
std::vector<std::string> NeededColumns(const Plan& plan);

// Each tensor has the dtype of its input, and a shape that the input takes. A
// model of fixed length with a mask gets the row padded to that length.
absl::StatusOr<Row> FeedRow(const Plan& plan, const arrow::RecordBatch& table,
                            int64_t row);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_FEED_H_
