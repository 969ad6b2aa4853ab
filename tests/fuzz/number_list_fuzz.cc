// Whatever text is accepted as a tensor must have as many numbers as its shape
// says.

#include <string>
#include <string_view>
#include <vector>

#include "tine/examples/jobs/onnx_batch/table/number_list.h"
#include "tine/tests/fuzz/fuzz_target.h"

using tine::fuzz::Require;

std::vector<std::string> tine::fuzz::Seeds() {
  return {"-1e5", "[[1,2],[3,4]]", "[[[1. 2.]\n [3. nan]]]", "[[],[]]",
          "[[[],[]],[[],[]]]"};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto list =
      onnx_batch::SplitNumberList({reinterpret_cast<const char*>(data), size});
  if (!list.ok()) return 0;
  Require(list->shape.size() <= onnx_batch::kMaxListDepth);
  size_t count = 1;
  for (const int64_t length : list->shape) count *= length;
  Require(count == list->numbers.size());
  for (const std::string_view number : list->numbers) {
    Require(!number.empty() && number.find_first_of("[], ") == number.npos);
  }
  return 0;
}
