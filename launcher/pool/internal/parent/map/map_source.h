// A map's input: a range and the extra arguments, as a series of calls.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_MAP_SOURCE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_MAP_SOURCE_H_

#include <cstdint>
#include <iterator>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/handle/one_pass_iterator.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

class MapState;

class MapSource {
 public:
  // Is given the call for an item, or the error that stands in the item's
  // place.
  using Use = absl::FunctionRef<void(const absl::StatusOr<Call>&)>;

  virtual ~MapSource() = default;
  // Calls `use` for the next item, or returns false at the end of the range.
  virtual bool Next(Use use) = 0;
  // Whether Next waits for another process, as a channel does, for however
  // long.
  virtual bool may_block() const = 0;
  // The earlier map, if the range is its results; otherwise null.
  virtual MapState* earlier_stage() const = 0;
};

// `Item` is the type that the function takes. `Range` is a reference type if
// the caller keeps the range alive.
template <typename Item, typename Range, typename... Extras>
class RangeSource final : public MapSource {
 public:
  template <typename... Given>
  RangeSource(Thunk thunk, uintptr_t function, Range&& range, Given&&... extras)
      : thunk_(thunk),
        function_(function),
        range_(std::forward<Range>(range)),
        extras_(std::forward<Given>(extras)...) {}

  bool Next(Use use) override {
    // Advancing only now keeps a generator from making an item early.
    if (position_) {
      ++*position_;
    } else {
      position_.emplace(std::ranges::begin(range_));
    }
    if (*position_ == std::ranges::end(range_)) return false;
    if constexpr (kIsOnePass<Iterator>) {
      Unwrap(std::move(**position_), use);
    } else {
      Unwrap(**position_, use);
    }
    return true;
  }

  bool may_block() const override {
    return kIsOnePass<Iterator> && earlier_stage() == nullptr;
  }

  MapState* earlier_stage() const override {
    if constexpr (requires { StageOf(range_); }) return StageOf(range_);
    return nullptr;
  }

 private:
  using Iterator = decltype(std::ranges::begin(std::declval<Range&>()));

  template <typename Element>
  void Unwrap(Element&& element, Use use) {
    using Plain = std::remove_cvref_t<Element>;
    if constexpr (std::is_convertible_v<Element, const Item&> ||
                  std::is_same_v<typename WithoutStatusOr<Plain>::type,
                                 Plain>) {
      Send(std::forward<Element>(element), use);
    } else if (element.ok()) {
      Send(*std::forward<Element>(element), use);
    } else {
      use(element.status());
    }
  }

  template <typename Value>
  void Send(Value&& value, Use use) {
    const auto send = [&]<typename T>(T&& item) {
      std::apply(
          [&](const Extras&... extras) {
            const auto arguments = WriterOf(std::forward<T>(item), extras...);
            use(Call{thunk_, function_, arguments});
          },
          extras_);
    };
    if constexpr (std::is_same_v<Value, Item> &&
                  std::is_move_constructible_v<Item>) {
      // Moved out first, so that the range keeps no handle to what is given
      // away.
      Item owned = std::forward<Value>(value);
      send(std::move(owned));
    } else {
      const Item& converted = std::forward<Value>(value);
      send(converted);
    }
  }

  Thunk thunk_;
  uintptr_t function_;
  Range range_;
  std::tuple<Extras...> extras_;
  std::optional<Iterator> position_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_MAP_SOURCE_H_
