// A value whose encoded bytes travel as a tensor, for a loader's dataset.
//
// A message's body is copied to each reader through a buffer of its own, which
// that reader then keeps mapped. A tensor is held once for all of them.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_PACKED_VALUE_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_PACKED_VALUE_H_

#include <memory>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

struct PackedValue {
  static absl::StatusOr<PackedValue> Pack(ValueWriter write);
  absl::Status Unpack(ValueReader read) &&;

  Tensor body;
  // What the body refers to.
  std::vector<Tensor> tensors = {};
  std::vector<std::shared_ptr<Descriptor>> descriptors = {};

  static constexpr auto kTineFields = std::tuple(
      &PackedValue::body, &PackedValue::tensors, &PackedValue::descriptors);
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_PACKED_VALUE_H_
