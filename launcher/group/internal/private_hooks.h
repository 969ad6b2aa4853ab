// Sending a barrier, an event, a mutex or a semaphore without making its hooks
// public.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_PRIVATE_HOOKS_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_PRIVATE_HOOKS_H_

#include <utility>

#include "absl/status/statusor.h"

namespace tine::internal {

// The Codec for a type whose TineGetState and TineFromState are private, and
// which befriends this struct.
template <typename T>
struct PrivateHooks {
  static auto TineGetState(const T& value) { return value.TineGetState(); }
  static absl::StatusOr<T> TineFromState(typename T::State state) {
    return T::TineFromState(std::move(state));
  }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_PRIVATE_HOOKS_H_
