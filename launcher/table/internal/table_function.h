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
#include "tine/launcher/process/internal/call/call.h"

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
  using Sig = SignatureOf<Function>;
  using Pointer = typename Sig::Pointer;
  static_assert(Sig::kKnown && std::is_convertible_v<Function, Pointer>,
                "Pass a free function, or a lambda with no captures and no "
                "`auto` parameters");
  static_assert(Sig::kArity == (std::is_void_v<State> ? 1 : 2),
                "A table function takes what the setup function returns, if "
                "anything, and then a std::shared_ptr<arrow::RecordBatch>");
  static_assert(std::is_same_v<ResultOf<Function>, BatchPtr>,
                "A table function returns a "
                "std::shared_ptr<arrow::RecordBatch>, with or without "
                "absl::StatusOr");

  const Thunk thunk = [](uintptr_t address, Invocation& invocation) {
    return ServeRows(invocation, [&](BatchPtr rows) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto process = reinterpret_cast<Pointer>(address);
      if constexpr (std::is_void_v<State>) {
        return process(std::move(rows));
      } else {
        State& state = *static_cast<State*>(invocation.state().get());
        return process(state, std::move(rows));
      }
    });
  };
  const Pointer pointer = function;
  return {.thunk = thunk, .function = reinterpret_cast<uintptr_t>(pointer)};
}

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_TABLE_FUNCTION_H_
