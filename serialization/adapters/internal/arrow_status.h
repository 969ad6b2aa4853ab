// Arrow's errors as Abseil's.

#ifndef TINE_SERIALIZATION_ADAPTERS_INTERNAL_ARROW_STATUS_H_
#define TINE_SERIALIZATION_ADAPTERS_INTERNAL_ARROW_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "arrow/result.h"
#include "arrow/status.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

// The message is made printable, since Arrow quotes the files that it reads.
inline absl::Status FromArrow(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
  if (status.IsOutOfMemory() || status.IsCapacityError()) {
    code = absl::StatusCode::kResourceExhausted;
  } else if (status.IsNotImplemented()) {
    code = absl::StatusCode::kUnimplemented;
  } else if (status.IsIOError()) {
    code = absl::StatusCode::kDataLoss;
  }
  return {code, Printable(status.message())};
}

template <typename T>
absl::StatusOr<T> FromArrow(arrow::Result<T> result) {
  if (!result.ok()) return FromArrow(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_ADAPTERS_INTERNAL_ARROW_STATUS_H_
