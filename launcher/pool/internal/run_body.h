// The body of a kRun frame: a call of the function, and then the arguments of
// each item. Each part is a flat body with its size in front.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_RUN_BODY_H_
#define TINE_LAUNCHER_POOL_INTERNAL_RUN_BODY_H_

#include <cstdint>
#include <cstring>
#include <string_view>

#include "tine/serialization/internal/flat_coder.h"

namespace tine::internal {

using RunPartSize = uint16_t;

// Removes the first part from `body` and returns it. It is empty at the end, or
// if the body is malformed.
inline std::string_view TakeRunPart(std::string_view& body) {
  RunPartSize size = 0;
  if (body.size() < sizeof size) return {};
  std::memcpy(&size, body.data(), sizeof size);
  const std::string_view part = body.substr(sizeof size, size);
  body.remove_prefix(sizeof size + part.size());
  return IsFlat(part) ? part : std::string_view();
}

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_RUN_BODY_H_
