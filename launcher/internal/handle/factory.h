// Giving an untyped handle, such as a PoolHandle, its type.

#ifndef TINE_LAUNCHER_INTERNAL_HANDLE_FACTORY_H_
#define TINE_LAUNCHER_INTERNAL_HANDLE_FACTORY_H_

#include <utility>

namespace tine::internal {

// Typed handles befriend this, to keep their constructors private. Were those
// public, a Pool<A> could be made into a Pool<B>.
struct Factory {
  template <typename T, typename Untyped>
  static T Make(Untyped untyped) {
    return T(std::move(untyped));
  }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_HANDLE_FACTORY_H_
