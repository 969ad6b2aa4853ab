// The templates that turn a user's batch function into an untyped one.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_BATCH_FUNCTION_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_BATCH_FUNCTION_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

// A batch in both forms that a user's function may take. Only the vector that
// the function takes is filled.
using BatchArguments =
    std::tuple<std::vector<Tensor>, std::vector<std::filesystem::path>>;
// One input's result: a tensor, or JSON.
using BatchValue = std::variant<Tensor, std::string>;
using BatchValues = absl::StatusOr<std::vector<absl::StatusOr<BatchValue>>>;

// A user's batch function, with its types erased.
struct BatchFunction {
  Thunk thunk = nullptr;
  uintptr_t function = 0;
  bool takes_tensors = false;  // Otherwise it takes paths.
  bool gives_tensors = false;  // Otherwise it gives JSON.
};

// In a worker: reads a batch, runs `process` on it, and stores the results.
absl::Status ServeBatch(Invocation& invocation,
                        absl::FunctionRef<BatchValues(BatchArguments)> process);

template <typename T>
BatchValues ToBatchValues(std::vector<T> results) {
  std::vector<absl::StatusOr<BatchValue>> values;
  values.reserve(results.size());
  for (T& result : results) values.emplace_back(std::move(result));
  return values;
}

template <typename T>
BatchValues ToBatchValues(absl::StatusOr<std::vector<T>> results) {
  if (!results.ok()) return std::move(results).status();
  return ToBatchValues(*std::move(results));
}

template <typename T, typename Results>
inline constexpr bool kIsVectorOf =
    OneOf<Results, std::vector<T>, std::vector<absl::StatusOr<T>>>;

// `State` is what the setup function returns, which may be void.
template <typename State, typename Function>
BatchFunction MakeBatchFunction(Function function) {
  using Sig = SignatureOf<Function>;
  using Pointer = typename Sig::Pointer;
  static_assert(Sig::kKnown && std::is_convertible_v<Function, Pointer>,
                "Pass a free function, or a lambda with no captures and no "
                "`auto` parameters");
  static_assert(Sig::kArity == (std::is_void_v<State> ? 1 : 2),
                "A batch function takes what the setup function returns, if "
                "anything, and then the batch");
  using Batch = std::remove_cvref_t<
      std::tuple_element_t<Sig::kArity - 1, typename Sig::ParameterList>>;
  static_assert(
      OneOf<Batch, std::vector<Tensor>, std::vector<std::filesystem::path>>,
      "A batch is a std::vector of tine::Tensor or of std::filesystem::path");
  constexpr bool kGivesTensors = kIsVectorOf<Tensor, ResultOf<Function>>;
  static_assert(kGivesTensors || kIsVectorOf<std::string, ResultOf<Function>>,
                "A batch function returns a std::vector of tine::Tensor or of "
                "std::string (JSON), with or without absl::StatusOr");

  const Thunk thunk = [](uintptr_t address, Invocation& invocation) {
    return ServeBatch(invocation, [&](BatchArguments arguments) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto process = reinterpret_cast<Pointer>(address);
      Batch& batch = std::get<Batch>(arguments);
      if constexpr (std::is_void_v<State>) {
        return ToBatchValues(process(std::move(batch)));
      } else {
        State& state = *static_cast<State*>(invocation.state().get());
        return ToBatchValues(process(state, std::move(batch)));
      }
    });
  };
  const Pointer pointer = function;
  return {.thunk = thunk,
          .function = reinterpret_cast<uintptr_t>(pointer),
          .takes_tensors = std::is_same_v<Batch, std::vector<Tensor>>,
          .gives_tensors = kGivesTensors};
}

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_BATCH_FUNCTION_H_
