// What runs in the job's forkserver, and in the workers that are forked from
// it.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_WORKER_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_WORKER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "arrow/type_fwd.h"
#include "tine/examples/jobs/onnx_batch/model/batcher.h"
#include "tine/examples/jobs/onnx_batch/plan.h"

namespace onnx_batch {

// Loads the model in the forkserver, whose children inherit the weights' pages.
// The functions below run only in those children.
absl::Status Preload(const Settings& settings);

// What the parent must know of the model, which it never loads.
struct ModelNeeds {
  std::vector<std::string> columns;
  // The rows in one run of the model, and how many such runs' worth of rows a
  // worker should have at once, to sort them by length.
  size_t batch_size = 1;
  size_t batches_in_window = 1;

  static constexpr auto kTineFields =
      std::tuple(&ModelNeeds::columns, &ModelNeeds::batch_size,
                 &ModelNeeds::batches_in_window);
};

ModelNeeds AskModelNeeds();

// The two functions of the table job.
Batcher SetUpWorker();
absl::StatusOr<std::shared_ptr<arrow::RecordBatch>> ProcessWindow(
    Batcher& batcher, const std::shared_ptr<arrow::RecordBatch>& table);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_WORKER_H_
