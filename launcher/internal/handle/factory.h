#ifndef TINE_LAUNCHER_INTERNAL_HANDLE_FACTORY_H_
#define TINE_LAUNCHER_INTERNAL_HANDLE_FACTORY_H_

#include <utility>

namespace tine::internal {

// Calls the private constructors that give an untyped handle its type. Were
// they public, a Pool<A> could be made into a Pool<B>.
struct Factory {
  template <typename T, typename Untyped>
  static T Make(Untyped untyped) {
    return T(std::move(untyped));
  }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_HANDLE_FACTORY_H_
