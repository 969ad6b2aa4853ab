#include "tine/launcher/table/internal/table_function.h"

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/adapters/arrow.h"

namespace tine::internal::table {

absl::Status ServeRows(
    Invocation& invocation,
    absl::FunctionRef<absl::StatusOr<BatchPtr>(BatchPtr)> process) {
  return DecodeAndRun<SendResult, BatchPtr>(
      invocation, [&](BatchPtr rows) -> absl::StatusOr<BatchPtr> {
        const int64_t count = rows->num_rows();
        TINE_ASSIGN_OR_RETURN(BatchPtr results, process(std::move(rows)));
        const int64_t given = results == nullptr ? 0 : results->num_rows();
        if (given == count) return results;
        return absl::InvalidArgumentError(
            absl::StrCat("The table function gave ", given, " rows for ", count,
                         ". It must give one for each"));
      });
}

batch::Preparation MakePreparation(const Call& setup, TableFunction model) {
  return {setup, model.thunk, model.function,
          &batch::Preparation::Forward<BatchPtr>};
}

}  // namespace tine::internal::table
