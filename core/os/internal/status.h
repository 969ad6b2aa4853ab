// Helpers that make an absl::Status, pass one on, and keep its text safe to
// print.

#ifndef TINE_CORE_OS_INTERNAL_STATUS_H_
#define TINE_CORE_OS_INTERNAL_STATUS_H_

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "tine/core/os/status_macros.h"  // IWYU pragma: export

namespace tine::internal {

// An error that reads "Cannot <action>: <reason>", with the status code that
// fits the errno `error`. For a limit of the system, it also says how to raise
// that limit.
absl::Status ErrnoError(int error, std::string_view action);

// A status that was first made elsewhere. Recent releases of Abseil would have
// it show a place in tine as its source.
absl::Status RebuildStatus(absl::StatusCode code, std::string_view message);

// `status` with "<context>: " before its message, and the same payloads.
absl::Status WithContext(const absl::Status& status, std::string_view context);

// `text` on one line, with a \xNN escape for each byte of a control character,
// a line separator, a mark that reorders text, or invalid UTF-8. So a name from
// a user or a file cannot command the terminal that shows it, or pose as
// another line of output.
std::string Printable(std::string_view text);

// The exception being handled, as kUnknown with its type and what(); or
// OutOfMemoryError() for std::bad_alloc. Under a memory limit, any exception
// after ENOMEM is kResourceExhausted, since libraries have their own for that.
// It lets a cancelled thread go on unwinding. Call it only inside a catch
// block.
absl::Status CurrentExceptionStatus();

// Repeats the system call `call` for as long as it fails with EINTR.
template <typename Call>
auto RetryOnInterrupt(const Call& call) {
  auto result = call();
  while (result == -1 && errno == EINTR) result = call();
  return result;
}

// A C++ name as it is written, or `mangled` itself if that is none.
std::string Demangle(const char* mangled);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_STATUS_H_
