// The templates that turn a user's table function into an untyped one.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_TABLE_FUNCTION_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_TABLE_FUNCTION_H_

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "arrow/type_fwd.h"
#include "tine/launcher/batch/internal/batch_function.h"
#include "tine/launcher/batch/internal/preparation.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/launcher/process/internal/call/one_input_function.h"

namespace tine::internal::table {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

struct TableFunction {
  Thunk thunk = nullptr;
  uintptr_t function = 0;
};

// In a worker: runs `process` on the rows that arrived, and sends its results.
absl::Status ServeRows(
    Invocation& invocation,
    absl::FunctionRef<absl::StatusOr<BatchPtr>(BatchPtr)> process);

template <typename State, typename Function>
TableFunction MakeTableFunction(Function function) {
  using Process = OneInputFunction<State, Function>;
  static_assert(std::is_same_v<ResultOf<Function>, BatchPtr>,
                "A table function returns a "
                "std::shared_ptr<arrow::RecordBatch>, with or without "
                "absl::StatusOr");

  const Thunk thunk = [](uintptr_t address, Invocation& invocation) {
    return ServeRows(invocation, [&](BatchPtr rows) {
      return Process::Run(address, invocation, std::move(rows));
    });
  };
  return {.thunk = thunk, .function = Process::AddressOf(function)};
}

// `setup` is that of the preparing workers, and `model` takes what they return.
batch::Preparation MakePreparation(const Call& setup, TableFunction model);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_TABLE_FUNCTION_H_
