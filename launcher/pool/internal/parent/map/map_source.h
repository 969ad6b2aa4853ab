// A map's input: a range and the extra arguments, as a series of calls.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_SOURCE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_SOURCE_H_

#include <iterator>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

class MapSource {
 public:
  virtual ~MapSource() = default;

  // Calls `use` with the call for the next item, or returns false at the end of
  // the range.
  virtual bool Next(absl::FunctionRef<void(const Call&)> use) = 0;
};

// `Range` is a reference type if the caller keeps the range alive.
template <typename State, typename Function, typename Range, typename... Extras>
class RangeSource final : public MapSource {
 public:
  template <typename... Given>
  RangeSource(Function function, Range&& range, Given&&... extras)
      : function_(function),
        range_(std::forward<Range>(range)),
        extras_(std::forward<Given>(extras)...) {}

  bool Next(absl::FunctionRef<void(const Call&)> use) override {
    // Advancing only now keeps a generator from making an item early.
    if (position_) {
      ++*position_;
    } else {
      position_.emplace(std::ranges::begin(range_));
    }
    if (*position_ == std::ranges::end(range_)) return false;
    Send(**position_, use);
    return true;
  }

 private:
  using Item = Argument<Function, std::is_void_v<State> ? 0 : 1>;

  void Send(const Item& item, absl::FunctionRef<void(const Call&)> use) {
    std::apply(
        [&](const Extras&... extras) {
          use(MakeCall<SendResult, State>(function_,
                                          WriterOf(item, extras...)));
        },
        extras_);
  }

  Function function_;
  Range range_;
  std::tuple<Extras...> extras_;
  std::optional<decltype(std::ranges::begin(std::declval<Range&>()))> position_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_SOURCE_H_
