// The results of Pool::Map and Pool::MapUnordered, as a range for one pass.
//
// Advancing blocks, and is what takes items from the input and submits them, on
// the caller's thread. An item that fails gives its error, and the rest go on;
// but if the pool has failed or closed, the range ends with errors that say so.
// Destroying it cancels the tasks that have not started, and does not block.
// Not thread-safe.
//
// These results can be the input of another map, as a stage. If that map's
// function takes a T and not a StatusOr<T>, an error passes through in its
// place without a call. The results are moved onward, so large tensors are not
// copied.

#ifndef TINE_LAUNCHER_POOL_MAP_H_
#define TINE_LAUNCHER_POOL_MAP_H_

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/one_pass_iterator.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {
namespace internal {

class MapSource;
class MapState;

// A map's source is made inside the call that starts the map, where a failed
// allocation can be caught.
using MapSourceMaker = absl::FunctionRef<std::unique_ptr<MapSource>()>;

// Calls `run`, and returns kResourceExhausted if it throws std::bad_alloc. It
// is not a template, so that programs built without exceptions can include
// this.
absl::Status RunIfMemoryAllows(absl::FunctionRef<void()> run);

class MapCursor {
 public:
  // A map that could not start gives its error as its one result.
  explicit MapCursor(const absl::StatusOr<std::shared_ptr<MapState>>& state)
      : state_(state.value_or(nullptr)), failure_(state.status()) {}

  // Waits for the next result and sets its index. False at the end.
  bool Advance(size_t& index);
  absl::Status Read(const ValueReader* read);
  // Null if the cursor is inert.
  MapState* state() const { return state_.get(); }

 private:
  Owned<MapState> state_;
  absl::Status failure_;
  bool gave_failure_ = false;
};

}  // namespace internal

// One result of MapUnordered.
template <typename T>
struct Indexed {
  size_t index = 0;  // The item's place in the input.
  Outcome<T> result;
};

template <typename T, bool kOrdered = true>
class [[nodiscard("A map runs only as its results are read; see MapAll")]]
MapResults {
 public:
  using value_type = std::conditional_t<kOrdered, Outcome<T>, Indexed<T>>;
  using iterator = internal::OnePassIterator<MapResults, value_type>;

  // A second loop goes on after the last result that the first one saw.
  iterator begin() { return ++iterator(this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend struct internal::Factory;
  friend iterator;
  friend internal::MapState* StageOf(const MapResults& results) {
    return results.cursor_.state();
  }
  explicit MapResults(internal::MapCursor cursor)
      : cursor_(std::move(cursor)) {}

  void Advance() {
    current_.reset();
    size_t index = 0;
    if (!cursor_.Advance(index)) return;
    const auto take = [&](const internal::ValueReader* read) {
      return cursor_.Read(read);
    };
    if constexpr (kOrdered) {
      current_.emplace(internal::TakeOutcome<T>(take));
    } else {
      current_.emplace(Indexed<T>{index, internal::TakeOutcome<T>(take)});
    }
  }

  internal::MapCursor cursor_;
  std::optional<value_type> current_;
};

namespace internal {

// What Pool::MapAll gives.
template <typename T>
auto Collect(MapResults<T> results) {
  if constexpr (std::is_void_v<T>) {
    for (const absl::Status& status : results) {
      if (!status.ok()) return status;
    }
    return absl::OkStatus();
  } else {
    using All = absl::StatusOr<std::vector<T>>;
    std::vector<T> values;
    for (absl::StatusOr<T>& result : results) {
      if (!result.ok()) return All(result.status());
      const absl::Status kept =
          RunIfMemoryAllows([&] { values.push_back(*std::move(result)); });
      if (!kept.ok()) return All(kept);
    }
    return All(std::move(values));
  }
}

}  // namespace internal
}  // namespace tine

#endif  // TINE_LAUNCHER_POOL_MAP_H_
