// BuiltInWire for the types that hold other values; see wire.h. Containers are
// recognized by their members, which covers Abseil's too without including
// their headers.

#ifndef TINE_SERIALIZATION_INTERNAL_WIRE_CONTAINERS_H_
#define TINE_SERIALIZATION_INTERNAL_WIRE_CONTAINERS_H_

#include <array>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/serialization/internal/wire_base.h"
#include "tine/serialization/internal/wire_leaves.h"

namespace tine::internal {

template <typename T>
concept Sequence = !std::same_as<T, std::string> &&
                   requires(T sequence, typename T::value_type element) {
                     sequence.push_back(std::move(element));
                     sequence.size();
                   };

template <typename T>
concept Keyed = requires(const T& container) {
  typename T::key_type;
  container.size();
};

// A contiguous container of numbers, which is sent as one block of bytes.
template <typename T>
concept NumberBlock = (Number<typename T::value_type> ||
                       std::same_as<typename T::value_type, std::byte>) &&
                      requires(const T& numbers) { numbers.data(); };

template <typename T>
void EncodeElements(Encoder& encoder, const T& elements) {
  using Element = typename T::value_type;
  if constexpr (NumberBlock<T>) {
    encoder.WriteBytes(elements.data(), elements.size() * sizeof(Element));
  } else {
    encoder.BeginList(elements.size());
    for (const auto& element : elements) {
      if (!encoder.ok()) break;
      Encode<Element>(encoder, element);
    }
    encoder.EndList();
  }
}

template <Sequence T>
struct BuiltInWire<T> {
  using Element = typename T::value_type;
  static void Write(Encoder& encoder, const T& sequence) {
    EncodeElements(encoder, sequence);
  }
  static std::optional<T> Read(Decoder& decoder) {
    T sequence;
    if constexpr (NumberBlock<T>) {
      const std::string_view bytes = decoder.ReadBytes();
      if (bytes.size() % sizeof(Element) != 0) {
        decoder.Reject("a vector ends in the middle of a number");
      } else if (!bytes.empty()) {
        sequence.resize(bytes.size() / sizeof(Element));
        std::memcpy(sequence.data(), bytes.data(), bytes.size());
      }
    } else {
      for (size_t left = decoder.BeginList(); left > 0; --left) {
        std::optional<Element> element = Decode<Element>(decoder);
        if (!element) return std::nullopt;
        sequence.push_back(*std::move(element));
      }
      decoder.EndList();
    }
    return sequence;
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Element>(signature, NumberBlock<T> ? "block<" : "list<",
                                ">");
  }
};

template <typename Element, size_t kSize>
struct BuiltInWire<std::array<Element, kSize>> {
  using T = std::array<Element, kSize>;
  static void Write(Encoder& encoder, const T& array) {
    EncodeElements(encoder, array);
  }
  static std::optional<T> Read(Decoder& decoder) {
    auto elements = Decode<std::vector<Element>>(decoder);
    if (!elements || elements->size() != kSize) {
      decoder.Reject("an array has the wrong length");
      return std::nullopt;
    }
    if constexpr (std::default_initializable<Element>) {
      std::optional<T> array(std::in_place);
      for (size_t i = 0; i != kSize; ++i) {
        (*array)[i] = std::move((*elements)[i]);
      }
      return array;
    } else {
      return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
        return T{std::move((*elements)[kIndex])...};
      }(std::make_index_sequence<kSize>());
    }
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Element>(signature, "array<", ",");
    signature.AppendNumber(kSize);
    signature.Append(">");
  }
};

template <Keyed T>
struct BuiltInWire<T> {
  using Key = typename T::key_type;
  static constexpr bool kIsMap = requires { typename T::mapped_type; };

  static void Write(Encoder& encoder, const T& container) {
    encoder.BeginList(container.size() * (kIsMap ? 2 : 1));
    for (const auto& entry : container) {
      if (!encoder.ok()) break;
      if constexpr (kIsMap) {
        Encode(encoder, entry.first);
        Encode(encoder, entry.second);
      } else {
        Encode(encoder, entry);
      }
    }
    encoder.EndList();
  }
  static std::optional<T> Read(Decoder& decoder) {
    T container;
    const size_t count = decoder.BeginList() / (kIsMap ? 2 : 1);
    for (size_t i = 0; i < count; ++i) {
      std::optional<Key> key = Decode<Key>(decoder);
      if (!key) return std::nullopt;
      if constexpr (kIsMap) {
        auto value = Decode<typename T::mapped_type>(decoder);
        if (!value) return std::nullopt;
        container.emplace(*std::move(key), *std::move(value));
      } else {
        container.insert(*std::move(key));
      }
    }
    decoder.EndList();
    if (container.size() != count) decoder.Reject("a key is repeated");
    return container;
  }
  static void Describe(TypeSignature& signature) {
    if constexpr (kIsMap) {
      internal::Describe<Key, typename T::mapped_type>(signature, "map<", ">");
    } else {
      internal::Describe<Key>(signature, "set<", ">");
    }
  }
};

template <typename T, typename... Elements>
struct TupleWire {
  static void Write(Encoder& encoder, const T& tuple) {
    std::apply([&](const auto&... each) { EncodeRecord(encoder, each...); },
               tuple);
  }
  static std::optional<T> Read(Decoder& decoder) {
    decoder.BeginList();
    return RecordReader<T, Elements...>::Read(decoder);
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Elements...>(signature, "(", ")");
  }
};

template <typename... Elements>
struct BuiltInWire<std::tuple<Elements...>>
    : TupleWire<std::tuple<Elements...>, Elements...> {};

template <typename First, typename Second>
struct BuiltInWire<std::pair<First, Second>>
    : TupleWire<std::pair<First, Second>, First, Second> {};

template <>
struct BuiltInWire<std::monostate> {
  static void Write(Encoder& encoder, std::monostate /*nothing*/) {
    EncodeRecord(encoder);
  }
  static std::optional<std::monostate> Read(Decoder& decoder) {
    decoder.BeginList();
    decoder.EndList();
    return std::monostate();
  }
  static void Describe(TypeSignature& signature) { signature.Append("()"); }
};

// T is an optional or a unique_ptr.
template <typename T, typename Value>
struct NullableWire {
  static void Write(Encoder& encoder, const T& nullable) {
    nullable ? EncodeRecord(encoder, *nullable) : EncodeRecord(encoder);
  }
  static std::optional<T> Read(Decoder& decoder) {
    std::optional<T> result(std::in_place);
    if (decoder.BeginList() > 0) {
      auto value = Decode<Value>(decoder);
      if (!value) return std::nullopt;
      if constexpr (std::same_as<T, std::optional<Value>>) {
        result->emplace(*std::move(value));
      } else {
        *result = std::make_unique<Value>(*std::move(value));
      }
    }
    decoder.EndList();
    return result;
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Value>(signature, "optional<", ">");
  }
};

template <typename Value>
struct BuiltInWire<std::optional<Value>>
    : NullableWire<std::optional<Value>, Value> {};

template <typename Value>
struct BuiltInWire<std::unique_ptr<Value>>
    : NullableWire<std::unique_ptr<Value>, Value> {
  static_assert(!std::is_polymorphic_v<Value> || std::is_final_v<Value>,
                "Sending a pointer to a base class would slice the object. "
                "Send a std::variant of the derived classes");
};

template <typename... Choices>
struct BuiltInWire<std::variant<Choices...>> {
  using T = std::variant<Choices...>;
  static void Write(Encoder& encoder, const T& variant) {
    std::visit(
        [&](const auto& value) {
          EncodeRecord(encoder, uint64_t{variant.index()}, value);
        },
        variant);
  }
  static std::optional<T> Read(Decoder& decoder) {
    decoder.BeginList();
    std::optional<T> variant = ReadChoice<0>(decoder, decoder.ReadUnsigned());
    decoder.EndList();
    return variant;
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Choices...>(signature, "variant<", ">");
  }

 private:
  template <size_t kIndex>
  static std::optional<T> ReadChoice(Decoder& decoder, uint64_t index) {
    if constexpr (kIndex == sizeof...(Choices)) {
      decoder.Reject("a variant's index is out of range");
      return std::nullopt;
    } else {
      if (index != kIndex) return ReadChoice<kIndex + 1>(decoder, index);
      auto value = Decode<std::variant_alternative_t<kIndex, T>>(decoder);
      if (!value) return std::nullopt;
      return std::optional<T>(std::in_place, std::in_place_index<kIndex>,
                              *std::move(value));
    }
  }
};

template <typename Value>
struct BuiltInWire<absl::StatusOr<Value>> {
  using T = absl::StatusOr<Value>;
  static void Write(Encoder& encoder, const T& result) {
    result.ok() ? EncodeRecord(encoder, result.status(), *result)
                : EncodeRecord(encoder, result.status());
  }
  static std::optional<T> Read(Decoder& decoder) {
    decoder.BeginList();
    std::optional<T> result;
    if (auto status = Decode<absl::Status>(decoder); status && !status->ok()) {
      result.emplace(*std::move(status));
    } else if (auto value = Decode<Value>(decoder)) {
      result.emplace(std::in_place, *std::move(value));
    }
    decoder.EndList();
    return result;
  }
  static void Describe(TypeSignature& signature) {
    internal::Describe<Value>(signature, "status_or<", ">");
  }
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_WIRE_CONTAINERS_H_
