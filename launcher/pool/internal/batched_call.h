// The thunk of a batched function. Each item travels as a message of its own,
// and so does each result, so that one that cannot be sent or read fails alone.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_BATCHED_CALL_H_
#define TINE_LAUNCHER_POOL_INTERNAL_BATCHED_CALL_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/launcher/process/internal/call/one_input_function.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {

// The thunk calls these in a worker, where child/batch_items.cc defines them.
// Items are numbered from 0, and each gets one result or one error.
size_t BatchItemCount();
// Decodes the item. If that fails, gives the item the error and returns false.
bool ReadBatchItem(size_t item, ValueReader read);
void SetBatchResult(size_t item, ValueWriter write);
// OK is the result of an item that gives no value.
void SetBatchStatus(size_t item, const absl::Status& status);
absl::Status WrongResultCount(size_t items, size_t results);

template <typename T>
struct VectorElement : std::type_identity<void> {};
template <typename T>
struct VectorElement<std::vector<T>> : std::type_identity<T> {};

template <typename State, typename Function>
struct BatchedCall {
  using Callee = OneInputFunction<State, Function>;
  using Item = typename VectorElement<typename Callee::Input>::type;
  using Element = typename VectorElement<ResultOf<Function>>::type;
  static_assert(!std::is_void_v<Item> && !std::is_void_v<Element>,
                "A batched function takes a std::vector of items and returns a "
                "std::vector of results, with or without absl::StatusOr");
  using Result = ValueOf<Element>;

  static absl::Status Run(uintptr_t address, Invocation& invocation) {
    std::vector<Item> items;
    std::vector<size_t> numbers;  // Of the items that could be decoded.
    for (size_t i = 0; i < BatchItemCount(); ++i) {
      std::optional<std::tuple<Item>> item;
      if (ReadBatchItem(i, [&](Decoder& in) { DecodeInto(in, item); }) &&
          item) {
        items.push_back(std::get<0>(*std::move(item)));
        numbers.push_back(i);
      }
    }
    if (items.empty()) return absl::OkStatus();
    const absl::StatusOr<std::vector<Element>> results =
        Callee::Run(address, invocation, std::move(items));
    if (!results.ok()) return results.status();
    if (results->size() != numbers.size()) {
      return WrongResultCount(numbers.size(), results->size());
    }
    for (size_t i = 0; i < numbers.size(); ++i) {
      Deliver(numbers[i], (*results)[i]);
    }
    return absl::OkStatus();
  }

 private:
  static void Deliver(size_t item, const Element& result) {
    if constexpr (std::is_void_v<Result>) {
      SetBatchStatus(item, result);
    } else if constexpr (std::is_same_v<Element, Result>) {
      SetBatchResult(item, [&](Encoder& out) { Encode(out, result); });
    } else if (result.ok()) {
      SetBatchResult(item, [&](Encoder& out) { Encode(out, *result); });
    } else {
      SetBatchStatus(item, result.status());
    }
  }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_BATCHED_CALL_H_
