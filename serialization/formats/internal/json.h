// Reads JSON as a stream of values, with no tree in memory, and quotes strings
// for writing it.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_JSON_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_JSON_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tine::internal {

inline constexpr size_t kMaxJsonDepth = 64;

struct JsonValue {
  enum class Kind : uint8_t {
    kObject,
    kArray,
    kString,
    kCount,  // A whole number that fits an int64_t and is not negative.
    kOtherScalar,
    kNull,
  };

  Kind kind = Kind::kNull;
  // A string's contents, or how any other scalar is spelled.
  std::string_view text = {};
  int64_t count = 0;
};

// The keys that lead from the root to a value; "" for an array's element.
using JsonPath = absl::Span<const std::string>;
using JsonVisitor = absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)>;

// Calls `visitor` on every value in `text`, on a container before its contents,
// and stops at the first error.
absl::Status VisitJson(std::string_view text, JsonVisitor visitor);

// `text` as a JSON string. An error unless it is UTF-8.
absl::StatusOr<std::string> QuoteJson(std::string_view text);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_JSON_H_
