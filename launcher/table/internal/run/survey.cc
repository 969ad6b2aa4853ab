#include "tine/launcher/table/internal/run/survey.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "arrow/array/array_base.h"
#include "arrow/record_batch.h"
#include "arrow/type.h"
#include "arrow/type_traits.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/record/row_cursor.h"

namespace tine::internal::table {
namespace {

// Counts the rows that give the function only nulls and empty texts. The user
// should hear of them, since a spreadsheet's total or row of units is such.
class EmptyRows {
 public:
  void Count(const Segment& segment) {
    const Rows& rows = segment.chunk->rows;
    const arrow::ArrayVector& columns = rows.columns->columns();
    for (int64_t i = 0; i < segment.count; ++i) {
      const int64_t row = segment.begin + i;
      const auto is_empty = [&](const ArrayPtr& column) {
        return column->IsNull(row) || BytesAt(*column, row) == "";
      };
      if (!std::ranges::all_of(columns, is_empty)) continue;
      if (rows.errors.contains(row)) continue;
      if (count_++ == 0) first_ = Describe(segment.PlaceOf(i));
    }
  }

  void Report(batch::JobMonitor& monitor) const {
    if (count_ == 0) return;
    monitor.Log(absl::StrCat(
        "Warning: the model's columns are empty in ", first_,
        count_ == 1 ? "" : absl::StrCat(" and ", count_ - 1, " more"),
        ". Such a row runs like any other, so remove it if it is a total or a "
        "note"));
  }

 private:
  int64_t count_ = 0;
  std::string first_;
};

// An id goes into the output and into messages whole, even if its row fails.
absl::Status CheckIdSizes(const Segment& segment) {
  const ArrayPtr& ids = segment.chunk->rows.ids;
  if (ids == nullptr || ids->type()->storage_id() == arrow::Type::STRING ||
      arrow::is_primitive(ids->type()->storage_id())) {
    return absl::OkStatus();
  }
  RowDigester digester(*arrow::RecordBatch::Make(
      arrow::schema({{"", ids->type()}}), ids->length(), {ids}));
  for (int64_t i = 0; i < segment.count; ++i) {
    if (digester.Digest(segment.begin + i).ok()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "The id of ", Describe(segment.PlaceOf(i)),
        " is past the limit on a row's size. Choose another `id_column`"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Survey> SurveyInput(const Job& job) {
  TINE_RETURN_IF_ERROR(job.log.Index(job.shard));
  Survey survey;
  int64_t own_rows = 0;
  EmptyRows empty_rows;
  RowCursor cursor(job.input, job.log);
  while (true) {
    TINE_RETURN_IF_ERROR(job.monitor.Poll());
    TINE_ASSIGN_OR_RETURN(const bool more, cursor.Advance());
    if (!more) break;
    const Segment& segment = cursor.segment();
    survey.all_rows += segment.count;
    TINE_RETURN_IF_ERROR(CheckIdSizes(segment));
    if (const ArrayPtr& ids = segment.chunk->rows.ids) {
      const bool same = !survey.id_type || survey.id_type->Equals(ids->type());
      survey.id_type = same ? ids->type() : arrow::utf8();
    }
    if (!IsRowInShard(segment.PlaceOf(0), job.shard)) continue;
    own_rows += segment.count;
    empty_rows.Count(segment);
    TINE_ASSIGN_OR_RETURN(const std::vector<RowState> states, cursor.States());
    for (const RowState& state : states) {
      if (state.kind == RowState::Kind::kDone) {
        job.monitor.AddAlreadyDone(1);
        // New results must then be like this one.
        if (job.columns.schema() != nullptr) continue;
        TINE_ASSIGN_OR_RETURN(const BatchPtr results, state.entry->Results());
        TINE_RETURN_IF_ERROR(job.columns.Accept(results).status());
      } else if (state.kind != RowState::Kind::kUnreadable) {
        ++survey.pending_rows;
      }
    }
  }
  if (survey.all_rows == 0) return absl::NotFoundError("The input has no rows");
  empty_rows.Report(job.monitor);
  job.monitor.SetTotal(own_rows);
  return survey;
}

}  // namespace tine::internal::table
