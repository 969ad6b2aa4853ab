#include "tine/examples/jobs/onnx_batch/worker.h"

#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <utility>

#include "arrow/array/array_base.h"
#include "arrow/record_batch.h"
#include "arrow/type.h"
#include "tine/examples/jobs/onnx_batch/feed.h"
#include "tine/examples/jobs/onnx_batch/model/embedding.h"
#include "tine/examples/jobs/onnx_batch/model/session.h"
#include "tine/examples/jobs/onnx_batch/table/cells.h"
#include "tine/tine.h"

namespace onnx_batch {
namespace {

const Plan* plan = nullptr;

// For each axis of a row's output, whether the model gives its size.
std::vector<bool> FixedAxes(const Port& output) {
  if (plan->settings.gives_embedding()) return {true};
  std::vector<bool> fixed;
  for (size_t axis = 1; output.shape && axis < output.shape->size(); ++axis) {
    fixed.push_back((*output.shape)[axis] > 0);
  }
  return fixed;
}

// For each output, a tensor for each row.
using Results = std::vector<std::vector<tine::Tensor>>;

absl::StatusOr<Results> RunRows(Batcher& batcher,
                                const std::vector<Row>& rows) {
  const Settings& settings = plan->settings;
  const auto& mask = plan->batching.mask;
  Results results(plan->batching.outputs.size(),
                  std::vector<tine::Tensor>(rows.size()));
  TINE_RETURN_IF_ERROR(batcher.Run(rows, [&](size_t row, const Row& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      TINE_ASSIGN_OR_RETURN(
          results[i][row],
          settings.gives_embedding()
              ? Embedding(outputs[i], mask ? &rows[row][*mask] : nullptr,
                          settings.pooling, settings.normalize)
              : outputs[i]);
    }
    return absl::OkStatus();
  }));
  return results;
}

// The job is then slower, and its user may want to know why.
void ReportLessSharing(Batcher::Sharing sharing) {
  if (tine::ThisWorker().index != 0) return;
  std::cerr << (sharing == Batcher::Sharing::kNone
                    ? "This model's result for a row depends on the other rows "
                      "of its batch, so each row now runs alone.\n"
                    : "Padding changes this model's results, so only rows of "
                      "equal length now share a batch.\n");
}

}  // namespace

absl::Status Preload(const Settings& settings) {
  TINE_ASSIGN_OR_RETURN(Plan made, MakePlan(settings));
  plan = new Plan(std::move(made));
  // Loading has freed about as much memory as the weights take.
  malloc_trim(0);
  return absl::OkStatus();
}

ModelNeeds AskModelNeeds() {
  const bool results_are_small =
      std::ranges::all_of(plan->batching.outputs, [](const Port& output) {
        return std::ranges::count(FixedAxes(output), false) == 0;
      });
  // Only tokens gain from sorting, and other rows, such as images, are large.
  const size_t batches = !plan->ids ? 1 : results_are_small ? 16 : 4;
  return {NeededColumns(*plan), plan->batching.batch_size, batches};
}

Batcher SetUpWorker() {
  plan->batching.session->StartThreads();
  return Batcher(plan->batching);
}

absl::StatusOr<std::shared_ptr<arrow::RecordBatch>> ProcessWindow(
    Batcher& batcher, const std::shared_ptr<arrow::RecordBatch>& table) {
  std::vector<Row> rows;
  for (int64_t i = 0; i < table->num_rows(); ++i) {
    TINE_ASSIGN_OR_RETURN(Row row, FeedRow(*plan, *table, i));
    rows.push_back(std::move(row));
  }
  const Batcher::Sharing sharing = batcher.sharing();
  const absl::StatusOr<Results> results = RunRows(batcher, rows);
  if (batcher.sharing() != sharing) ReportLessSharing(batcher.sharing());
  if (!results.ok()) return results.status();

  arrow::FieldVector fields;
  arrow::ArrayVector columns;
  for (size_t i = 0; i < results->size(); ++i) {
    const Port& output = plan->batching.outputs[i];
    TINE_ASSIGN_OR_RETURN(const auto column,
                          ColumnOf((*results)[i], FixedAxes(output)));
    fields.push_back(arrow::field(
        plan->settings.gives_embedding() ? "embedding" : output.name,
        column->type()));
    columns.push_back(column);
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), table->num_rows(),
                                  columns);
}

}  // namespace onnx_batch
