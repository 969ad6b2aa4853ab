// Encode, Decode and Describe for any sendable type: this header chooses the
// Wire<T> that implements them. Include it, not the wire_*.h parts that it is
// made of.

#ifndef TINE_SERIALIZATION_INTERNAL_WIRE_H_
#define TINE_SERIALIZATION_INTERNAL_WIRE_H_

#include <type_traits>

#include "tine/serialization/internal/wire_base.h"        // IWYU pragma: export
#include "tine/serialization/internal/wire_containers.h"  // IWYU pragma: export
#include "tine/serialization/internal/wire_leaves.h"      // IWYU pragma: export
#include "tine/serialization/internal/wire_user_types.h"  // IWYU pragma: export

namespace tine::internal {

// Always false. It depends on T so that the assertion below fires only for a
// type that is really sent.
template <typename T>
inline constexpr bool kIsSendable = false;

template <typename T>
struct Unsendable {
  static_assert(
      kIsSendable<T>,
      "tine cannot send this type. Give it `static constexpr auto kTineFields "
      "= std::tuple(&T::a, &T::b);`, or TineGetState and TineFromState hooks, "
      "or a tine::Codec. For a pointer or view, send what it refers to");
  static void Write(Encoder& /*encoder*/, const T& /*value*/) {}
  static std::optional<T> Read(Decoder& /*decoder*/) { return std::nullopt; }
  static void Describe(TypeSignature& /*signature*/) {}
};

// Picks the implementation for T. A user's hooks and field lists come first, so
// that they can override a built-in one.
template <typename T>
constexpr auto ChooseWire() {
  if constexpr (HasCodec<T> || HasStateHooks<T>) {
    return std::type_identity<HookedWire<T>>();
  } else if constexpr (HasFieldList<T>) {
    return std::type_identity<FieldsWire<T>>();
  } else if constexpr (requires { sizeof(BuiltInWire<T>); }) {
    return std::type_identity<BuiltInWire<T>>();
  } else {
    return std::type_identity<Unsendable<T>>();
  }
}

template <typename T>
struct Wire : decltype(ChooseWire<T>())::type {};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_WIRE_H_
