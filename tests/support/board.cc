#include "tine/tests/support/board.h"

#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "tine/tests/support/support.h"

namespace tine::test {

Board Board::Make(int64_t size) {
  return {
      Tensor::Zeros({size}, {.dtype = DType::kInt32, .shared = true}).value()};
}

std::atomic_ref<int32_t> Board::operator[](int64_t index) const {
  return std::atomic_ref(counters.values<int32_t>().value().at(index));
}

int32_t Board::Await(int64_t index, int32_t least) const {
  if (!Eventually([&] { return (*this)[index] >= least; })) {
    throw std::runtime_error(
        absl::StrCat("Counter ", index, " never reached ", least));
  }
  return (*this)[index];
}

}  // namespace tine::test
