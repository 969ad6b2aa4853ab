// The iterator of tine's ranges that can be read once: a map's results, an
// epoch's batches and a channel's messages.

#ifndef TINE_LAUNCHER_INTERNAL_HANDLE_ONE_PASS_ITERATOR_H_
#define TINE_LAUNCHER_INTERNAL_HANDLE_ONE_PASS_ITERATOR_H_

#include <cstddef>
#include <iterator>

namespace tine::internal {

// `Range` befriends this, and has an optional `current_` and an `Advance()`
// that fills it, or leaves it empty at the end.
template <typename Range, typename Value>
class OnePassIterator {
 public:
  using value_type = Value;
  using difference_type = std::ptrdiff_t;

  explicit OnePassIterator(Range* range) : range_(range) {}

  Value& operator*() const { return range_->current_.value(); }
  Value* operator->() const { return &**this; }
  OnePassIterator& operator++() {
    range_->Advance();
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const {
    return !range_->current_;
  }

 private:
  Range* range_;
};

// Nothing reads such a range's value again, so a map may move it onward.
template <typename Iterator>
inline constexpr bool kIsOnePass = false;
template <typename Range, typename Value>
inline constexpr bool kIsOnePass<OnePassIterator<Range, Value>> = true;

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_HANDLE_ONE_PASS_ITERATOR_H_
