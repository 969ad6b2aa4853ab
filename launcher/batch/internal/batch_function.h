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

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/batch/internal/preparation.h"
#include "tine/launcher/batch/internal/protocol.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/launcher/process/internal/call/one_input_function.h"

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

// These two run in a worker. The first reads the inputs of `request` into
// `arguments`, and gives a reply for each, which is OK if it could be read. The
// second stores `values`, one for each reply that is OK, and fills those in.
batch::BatchReply ReadInputs(batch::BatchRequest& request,
                             BatchArguments& arguments);
absl::StatusOr<batch::BatchReply> StoreResults(
    const std::vector<batch::BatchItem>& items, batch::BatchReply replies,
    BatchValues values);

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

template <typename Function>
constexpr bool GivesTensors() {
  constexpr bool kTensors = kIsVectorOf<Tensor, ResultOf<Function>>;
  static_assert(kTensors || kIsVectorOf<std::string, ResultOf<Function>>,
                "A batch function returns a std::vector of tine::Tensor or of "
                "std::string (JSON), with or without absl::StatusOr");
  return kTensors;
}

template <typename Value>
batch::OpenBatch<Value> ReadBatch(batch::BatchRequest request) {
  BatchArguments arguments;
  batch::BatchReply replies = ReadInputs(request, arguments);
  return {std::move(request.items), std::move(replies),
          std::get<std::vector<Value>>(std::move(arguments))};
}

template <typename Model, typename Value>
absl::StatusOr<batch::BatchReply> RunModel(uintptr_t address,
                                           Invocation& invocation,
                                           batch::OpenBatch<Value> open) {
  if (open.values.empty()) return std::move(open.replies);
  return StoreResults(
      open.items, std::move(open.replies),
      ToBatchValues(Model::Run(address, invocation, std::move(open.values))));
}

template <typename State, typename Function>
BatchFunction MakeBatchFunction(Function function) {
  using Model = OneInputFunction<State, Function>;
  using Batch = typename Model::Input;
  static_assert(
      OneOf<Batch, std::vector<Tensor>, std::vector<std::filesystem::path>>,
      "A batch is a std::vector of tine::Tensor or of std::filesystem::path");
  const Thunk thunk = [](uintptr_t address, Invocation& invocation) {
    return DecodeAndRun<SendResult, batch::BatchRequest>(
        invocation, [&](batch::BatchRequest request) {
          return RunModel<Model>(
              address, invocation,
              ReadBatch<typename Batch::value_type>(std::move(request)));
        });
  };
  return {.thunk = thunk,
          .function = Model::AddressOf(function),
          .takes_tensors = std::is_same_v<Batch, std::vector<Tensor>>,
          .gives_tensors = GivesTensors<Function>()};
}

// The first stage of a job that has two. `Process` is the model's function.
template <typename State, typename Process, typename Function>
BatchFunction MakePreparingFunction(Function function) {
  using Prepare = OneInputFunction<State, Function>;
  using Input = typename Prepare::Input;
  using Item = ResultOf<Function>;
  static_assert(
      OneOf<Input, Tensor, std::filesystem::path>,
      "A preparing function takes one tine::Tensor or std::filesystem::path");
  const Thunk thunk = [](uintptr_t address, Invocation& invocation) {
    return DecodeAndRun<SendResult, batch::BatchRequest>(
        invocation, [&](batch::BatchRequest request) {
          batch::OpenBatch<Input> read = ReadBatch<Input>(std::move(request));
          batch::OpenBatch<Item> prepared{std::move(read.items),
                                          std::move(read.replies)};
          auto input = read.values.begin();
          for (batch::ItemReply& reply : prepared.replies) {
            if (!reply.status.ok()) continue;
            absl::StatusOr<Item> item =
                Prepare::Run(address, invocation, std::move(*input++));
            reply.status = item.status();
            if (item.ok()) prepared.values.push_back(*std::move(item));
          }
          return prepared;
        });
  };
  return {.thunk = thunk,
          .function = Prepare::AddressOf(function),
          .takes_tensors = std::is_same_v<Input, Tensor>,
          .gives_tensors = GivesTensors<Process>()};
}

// The rest of such a job, whose preparing function gives an Item.
template <typename State, typename Item, typename Function>
batch::Preparation MakePreparation(const Call& setup, Function function) {
  using Model = OneInputFunction<State, Function>;
  using Prepared = batch::OpenBatch<Item>;
  static_assert(std::is_same_v<typename Model::Input, std::vector<Item>>,
                "The batch function takes a std::vector of what the preparing "
                "function returns");
  const Thunk thunk = [](uintptr_t address, Invocation& invocation) {
    return DecodeAndRun<SendResult, Prepared>(
        invocation, [&](Prepared prepared) {
          return RunModel<Model>(address, invocation, std::move(prepared));
        });
  };
  return {setup, thunk, Model::AddressOf(function),
          &batch::Preparation::Forward<Prepared>};
}

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_BATCH_FUNCTION_H_
