// Counts what a message holds against the limits in codec.h.

#ifndef TINE_SERIALIZATION_INTERNAL_SIZE_COUNTER_H_
#define TINE_SERIALIZATION_INTERNAL_SIZE_COUNTER_H_

#include <cstddef>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// Each method counts one part of a message, or says which limit it passes.
class SizeCounter {
 public:
  absl::Status AddBytes(size_t bytes);
  // `depth` is the number of lists around this one.
  absl::Status AddList(size_t count, size_t depth);
  // A tensor without its elements.
  absl::Status AddTensor(const Tensor& tensor);

  size_t total() const { return total_; }

 private:
  size_t total_ = 0;
};

// Checks the value that `write` writes against the limits, and copies nothing.
// It leaves out what users' hooks would give, since a hook runs only once for
// each message. `stored` says that tensors' elements are in the body.
absl::Status CheckSize(ValueWriter write, bool stored);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_SIZE_COUNTER_H_
