// Passing an error on, in a function that returns a Status or a StatusOr.
//
//   TINE_ASSIGN_OR_RETURN(auto child, tine::LaunchCommand(context, {"true"}));
//   TINE_RETURN_IF_ERROR(child.Join());
//
// Abseil has such macros only from its release 20260526 on, and tine builds
// with older ones too.

#ifndef TINE_CORE_OS_STATUS_MACROS_H_
#define TINE_CORE_OS_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

// Returns the Status that the expression gives, unless that is OK.
#define TINE_RETURN_IF_ERROR(...)                                    \
  do {                                                               \
    if (::absl::Status tine_error = (__VA_ARGS__); !tine_error.ok()) \
      return tine_error;                                             \
  } while (false)

// Returns the error of the StatusOr that the expression gives, or else moves
// its value into `target`: a variable, or a declaration with no comma in it. It
// is several statements, so it needs braces under an `if`, and a line of its
// own.
#define TINE_ASSIGN_OR_RETURN(target, ...)                                \
  TINE_INTERNAL_ASSIGN(TINE_INTERNAL_JOIN(tine_result, __LINE__), target, \
                       __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TINE_INTERNAL_ASSIGN(result, target, ...)      \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define TINE_INTERNAL_JOIN(a, b) TINE_INTERNAL_JOIN_EXPANDED(a, b)
#define TINE_INTERNAL_JOIN_EXPANDED(a, b) a##b

#endif  // TINE_CORE_OS_STATUS_MACROS_H_
