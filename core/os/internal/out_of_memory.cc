#include "tine/core/os/internal/out_of_memory.h"

#include "absl/strings/str_cat.h"

namespace tine::internal {
namespace {

constinit absl::Status* error = nullptr;

constexpr std::string_view kStart = "Out of memory (std::bad_alloc). ";
constinit bool names_limit = false;

// Before other static initializers, which may call tine.
[[gnu::constructor(101)]] void MakeError() {
  error = new absl::Status(
      absl::StatusCode::kResourceExhausted,
      absl::StrCat(kStart,
                   "Send less at once, or raise the process's memory "
                   "limit, such as `ulimit -v` or `ulimit -d`"));
}

}  // namespace

absl::Status OutOfMemoryError() { return *error; }

void NameMemoryLimitInErrors(uint64_t bytes) {
  *error = absl::ResourceExhaustedError(absl::StrCat(
      kStart, "The process has a memory_limit of ", bytes, " bytes (",
      bytes >> 20, " MiB). Raise it, or do less at once"));
  names_limit = true;
}

std::string_view MemoryLimitRemedy() {
  return names_limit ? error->message().substr(kStart.size())
                     : std::string_view();
}

}  // namespace tine::internal
