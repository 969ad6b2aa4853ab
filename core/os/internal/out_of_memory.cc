#include "tine/core/os/internal/out_of_memory.h"

namespace tine::internal {
namespace {

constinit const absl::Status* error = nullptr;

// Before other static initializers, which may call tine.
[[gnu::constructor(101)]] void MakeError() {
  error = new absl::Status(
      absl::StatusCode::kResourceExhausted,
      "Out of memory (std::bad_alloc). Send less at once, or raise the "
      "process's memory limit, such as `ulimit -v` or `ulimit -d`");
}

}  // namespace

absl::Status OutOfMemoryError() { return *error; }

}  // namespace tine::internal
