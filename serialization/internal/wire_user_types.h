// Implements the three ways in which codec.h lets users make a type sendable: a
// Codec, state hooks, or a list of fields. See wire.h.

#ifndef TINE_SERIALIZATION_INTERNAL_WIRE_USER_TYPES_H_
#define TINE_SERIALIZATION_INTERNAL_WIRE_USER_TYPES_H_

#include <concepts>
#include <cstddef>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/serialization/codec.h"
#include "tine/serialization/internal/wire_base.h"

namespace tine::internal {

template <typename T>
concept HasCodec = requires(const T& value) { Codec<T>::TineGetState(value); };

template <typename T>
concept HasStateHooks = requires(const T& value) { value.TineGetState(); };

template <typename T>
concept HasFieldList = requires { T::kTineFields; };

// A variable whose address identifies T. It is not const, since a linker may
// merge equal constants.
template <typename T>
inline char type_tag = 0;

template <typename T>
struct WithoutStatusOr : std::type_identity<T> {};
template <typename T>
struct WithoutStatusOr<absl::StatusOr<T>> : std::type_identity<T> {};

template <typename Result, typename T>
concept PlainOrStatusOr =
    std::same_as<typename WithoutStatusOr<Result>::type, T>;

// Sends a T as the state that its TineGetState, or its Codec's, returns.
template <typename T>
struct HookedWire {
  // Returns a copy even if the hook returns a reference. The encoder may give
  // away a tensor that only one Tensor object refers to, and the user's object
  // must not lose its own.
  static auto GetState(const T& value) {
    if constexpr (HasCodec<T>) {
      return Codec<T>::TineGetState(value);
    } else {
      return value.TineGetState();
    }
  }
  using Hooks = std::conditional_t<HasCodec<T>, Codec<T>, T>;
  using Returned = decltype(GetState(std::declval<const T&>()));
  using State = typename WithoutStatusOr<Returned>::type;

  static constexpr bool kCanRestore = requires(State state) {
    { Hooks::TineFromState(std::move(state)) } -> PlainOrStatusOr<T>;
  };
  static_assert(kCanRestore,
                "A type with TineGetState also needs its own `static "
                "absl::StatusOr<T> TineFromState(State)`, not a base class's");

  static void Write(Encoder& encoder, const T& value) {
    if (!encoder.runs_hooks()) return;
    const Returned state = GetState(value);
    if constexpr (std::same_as<Returned, State>) {
      Encode(encoder, state);
    } else {
      state.ok() ? Encode(encoder, *state) : encoder.Fail(state.status());
    }
  }
  static std::optional<T> Read(Decoder& decoder) {
    std::optional<State> state = Decode<State>(decoder);
    if constexpr (kCanRestore) {
      if (!decoder.ok() || !state) return std::nullopt;
      absl::StatusOr<T> value = Hooks::TineFromState(*std::move(state));
      if (value.ok()) return *std::move(value);
      decoder.Fail(value.status());
    }
    return std::nullopt;
  }
  static void Describe(TypeSignature& signature) {
    signature.AppendOnce(&type_tag<T>,
                         [&] { internal::Describe<State>(signature); });
  }
};

template <typename Pointer>
struct Member;
template <typename Type, typename Class>
struct Member<Type Class::*> {
  using type = Type;
  using owner = Class;
};

// Converts to any field of the aggregate T, but not to a base class. HasFields
// uses it to count T's fields.
template <typename T, size_t>
struct AnyField {
  template <typename Field>
    requires(!std::is_base_of_v<Field, T>)
  operator Field() const;  // NOLINT(google-explicit-constructor)
};

// Whether the aggregate T has at least as many fields as there are indices.
template <typename T, size_t... kIndex>
constexpr bool HasFields(std::index_sequence<kIndex...> /*count*/) {
  return requires { T{AnyField<T, kIndex>()...}; };
}

template <typename... Pointers>
constexpr bool HasRepeats(const std::tuple<Pointers...>& list) {
  const auto same = [](auto a, auto b) -> size_t {
    if constexpr (std::same_as<decltype(a), decltype(b)>) return a == b;
    return 0;
  };
  return std::apply(
      [&](auto... all) {
        [[maybe_unused]] const auto count = [&](auto one) {
          return (same(one, all) + ... + 0);
        };
        return (count(all) + ... + size_t{0}) != sizeof...(all);
      },
      list);
}

// Sends a T as the list of the fields that its kTineFields names.
template <typename T,
          typename List = std::remove_cv_t<decltype(T::kTineFields)>>
struct FieldsWire;

template <typename T, typename... Pointers>
struct FieldsWire<T, std::tuple<Pointers...>> {
  static constexpr bool kIsOwnList =
      sizeof...(Pointers) == 0
          ? std::is_empty_v<T>
          : (std::same_as<typename Member<Pointers>::owner, T> || ...);
  static_assert(kIsOwnList,
                "kTineFields comes from a base class, or lists none of this "
                "type's own fields. Give the type a list of all of them");
  static_assert(
      !kIsOwnList || !std::is_aggregate_v<T> ||
          !HasFields<T>(std::make_index_sequence<sizeof...(Pointers) + 1>()),
      "kTineFields leaves a field out. List it, or use TineGetState and "
      "TineFromState to leave it out on purpose");
  static_assert(!HasRepeats(T::kTineFields), "kTineFields repeats a field");
  static_assert(std::is_default_constructible_v<T>,
                "A type with kTineFields needs a default constructor. Add one, "
                "or use TineGetState and TineFromState");

  static void Write(Encoder& encoder, const T& value) {
    std::apply([&](auto... field) { EncodeRecord(encoder, value.*field...); },
               T::kTineFields);
  }
  static std::optional<T> Read(Decoder& decoder) {
    T value = T();
    decoder.BeginList();
    std::apply([&](auto... field) { (ReadInto(decoder, value.*field), ...); },
               T::kTineFields);
    decoder.EndList();
    return value;
  }
  static void Describe(TypeSignature& signature) {
    signature.AppendOnce(&type_tag<T>, [&] {
      internal::Describe<typename Member<Pointers>::type...>(signature, "{",
                                                             "}");
    });
  }

 private:
  template <typename Field>
  static void ReadInto(Decoder& decoder, Field& field) {
    if (auto value = Decode<Field>(decoder)) field = *std::move(value);
  }
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_WIRE_USER_TYPES_H_
