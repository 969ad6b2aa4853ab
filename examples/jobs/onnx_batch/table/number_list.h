// Splits a tensor that a CSV or JSON Lines cell holds as text.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_TABLE_NUMBER_LIST_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_TABLE_NUMBER_LIST_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace onnx_batch {

inline constexpr size_t kMaxListDepth = 16;

struct NumberList {
  std::vector<int64_t> shape;
  // In row-major order. They point into the text, and are not yet parsed.
  std::vector<std::string_view> numbers;
};

// Takes one number, or nested lists of them in square brackets. Commas separate
// the items, as in JSON, or only whitespace does, as when NumPy prints an
// array.
//
// Errors: kInvalidArgument for other text, lists of unequal length, and nesting
// deeper than kMaxListDepth.
absl::StatusOr<NumberList> SplitNumberList(std::string_view text);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_TABLE_NUMBER_LIST_H_
