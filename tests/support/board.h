// Counters in shared memory, by which a test and its processes tell each other
// how far they are.

#ifndef TINE_TESTS_SUPPORT_BOARD_H_
#define TINE_TESTS_SUPPORT_BOARD_H_

#include <atomic>
#include <cstdint>
#include <tuple>

#include "tine/core/tensor/tensor.h"

namespace tine::test {

struct Board {
  // Makes `size` counters, all 0.
  static Board Make(int64_t size = 64);

  std::atomic_ref<int32_t> operator[](int64_t index) const;
  // Gives the counter once it is at least `least`. Throws after kPatience,
  // which fails the test in a child process too.
  int32_t Await(int64_t index, int32_t least = 1) const;

  Tensor counters;
  static constexpr auto kTineFields = std::tuple(&Board::counters);
};

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_BOARD_H_
