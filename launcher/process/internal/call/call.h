// The templates that turn a typed call into an untyped one, and back. The
// parent sends the addresses of the user's function and of a thunk, which is a
// function compiled for that signature. In the child, the thunk decodes the
// arguments, calls the function and encodes its result.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {

// What a thunk needs from the process that runs it.
class Invocation {
 public:
  // Decodes the arguments with `read`, and then frees the message, so that the
  // arguments alone keep its tensors and descriptors alive.
  virtual absl::Status ReadArguments(ValueReader read) = 0;
  virtual absl::Status WriteResult(ValueWriter write) = 0;
  // What the pool's setup function returned in this worker, if anything.
  virtual std::shared_ptr<void>& state() = 0;

 protected:
  ~Invocation() = default;
};

using Thunk = absl::Status (*)(uintptr_t function, Invocation& invocation);

// An untyped call. It refers to the caller's arguments, so it is valid only
// until the end of the full expression that made it.
struct Call {
  Thunk thunk;
  uintptr_t function;
  ValueWriter write_arguments;
};

// A function's result and parameters.
template <typename Result, typename... Parameters>
struct Signature {
  static constexpr bool kKnown = true;
  static constexpr size_t kArity = sizeof...(Parameters);
  using Returned = std::remove_cvref_t<Result>;
  using Pointer = Result (*)(Parameters...);
  using ParameterList = std::tuple<Parameters...>;
};

struct UnknownSignature : Signature<void> {
  static constexpr bool kKnown = false;
};

template <typename R, typename... P>
Signature<R, P...> Deduce(R (*function)(P...));
template <typename R, typename C, typename... P>
Signature<R, P...> Deduce(R (C::*call_operator)(P...) const);
template <typename R, typename C, typename... P>
Signature<R, P...> Deduce(R (C::*call_operator)(P...));

template <typename Function>
auto DeduceSignature() {
  if constexpr (requires { Deduce(&Function::operator()); }) {
    return decltype(Deduce(&Function::operator()))();
  } else if constexpr (std::is_pointer_v<Function> &&
                       requires(Function f) { Deduce(f); }) {
    return decltype(Deduce(Function()))();
  } else {
    return UnknownSignature();
  }
}

template <typename Function>
using SignatureOf = decltype(DeduceSignature<Function>());

// The T of the Process<T> or Future<T> for a function that returns `Returned`.
template <typename Returned>
using ValueOf = std::conditional_t<std::is_same_v<Returned, absl::Status>, void,
                                   typename WithoutStatusOr<Returned>::type>;
template <typename Function>
using ResultOf = ValueOf<typename SignatureOf<Function>::Returned>;

// What Join or Get returns for a T.
template <typename T>
using Outcome =
    std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>>;

// Decodes a T into an Outcome. `take` is called with a pointer to a reader for
// the T, null for void, and returns the status of reading.
template <typename T, typename Take>
Outcome<T> TakeOutcome(Take take) {
  if constexpr (std::is_void_v<T>) {
    return take(static_cast<const ValueReader*>(nullptr));
  } else {
    std::optional<T> value;
    const auto decode = [&](Decoder& decoder) { DecodeInto(decoder, value); };
    const ValueReader read = decode;
    absl::Status status = take(&read);
    return ValueOrError(std::move(status), value);
  }
}

// The type in which a parameter's value travels. A view needs an owner.
template <typename Parameter, typename Plain = std::remove_cvref_t<Parameter>>
using Stored = std::conditional_t<std::is_same_v<Plain, std::string_view>,
                                  std::string, Plain>;

// The arguments of Launch, Submit and the like have the function's own
// parameter types, so "abc" and {1, 2, 3} convert, and std::move moves, as in a
// direct call. A parameter pack could not do that for a lambda, so there are
// ten parameters with defaults. Those that the function lacks are
// NoSuchParameter. All are Anything if its signature is unknown, so that
// MakeCall's static_assert is the only error.
struct NoSuchParameter {};
struct Anything {
  Anything() = default;
  template <typename T>
  Anything(const T& /*ignored*/) {}  // NOLINT(google-explicit-constructor)
};

inline constexpr size_t kMaxArguments = 10;

template <typename Function, size_t kIndex>
auto ChooseArgumentType() {
  using Sig = SignatureOf<Function>;
  if constexpr (!Sig::kKnown) {
    return std::type_identity<Anything>();
  } else if constexpr (kIndex >= Sig::kArity) {
    return std::type_identity<NoSuchParameter>();
  } else {
    using Parameter = std::tuple_element_t<kIndex, typename Sig::ParameterList>;
    using Plain = std::remove_cvref_t<Parameter>;
    return std::type_identity<std::conditional_t<
        std::is_lvalue_reference_v<Parameter>, const Plain&, Plain>>();
  }
}

template <typename Function, size_t kIndex>
using Argument =
    typename decltype(ChooseArgumentType<Function, kIndex>())::type;

// The default of each of the ten parameters. It fails to compile for one that
// the function has.
template <typename T>
T Omitted() {
  static_assert(
      std::is_same_v<T, NoSuchParameter> || std::is_same_v<T, Anything>,
      "Too few arguments for the function. Its default arguments do "
      "not apply; pass every one");
  if constexpr (std::is_empty_v<T>) return {};
  __builtin_unreachable();
}

// NOLINTBEGIN(bugprone-macro-parentheses): these are types and declarations.
#define TINE_INTERNAL_PARAMETER(Function, skip, i)        \
  ::tine::internal::Argument<Function, (skip) + i> a##i = \
      ::tine::internal::Omitted<                          \
          ::tine::internal::Argument<Function, (skip) + i>>()

// Declares the arguments for the parameters of Function after the first `skip`.
#define TINE_ARGUMENTS(Function, skip)            \
  TINE_INTERNAL_PARAMETER(Function, skip, 0),     \
      TINE_INTERNAL_PARAMETER(Function, skip, 1), \
      TINE_INTERNAL_PARAMETER(Function, skip, 2), \
      TINE_INTERNAL_PARAMETER(Function, skip, 3), \
      TINE_INTERNAL_PARAMETER(Function, skip, 4), \
      TINE_INTERNAL_PARAMETER(Function, skip, 5), \
      TINE_INTERNAL_PARAMETER(Function, skip, 6), \
      TINE_INTERNAL_PARAMETER(Function, skip, 7), \
      TINE_INTERNAL_PARAMETER(Function, skip, 8), \
      TINE_INTERNAL_PARAMETER(Function, skip, 9)
// NOLINTEND(bugprone-macro-parentheses)

// The arguments that TINE_ARGUMENTS declared, as rvalues where they were passed
// by value.
#define TINE_FORWARDED_ARGUMENTS                                        \
  static_cast<decltype(a0)&&>(a0), static_cast<decltype(a1)&&>(a1),     \
      static_cast<decltype(a2)&&>(a2), static_cast<decltype(a3)&&>(a3), \
      static_cast<decltype(a4)&&>(a4), static_cast<decltype(a5)&&>(a5), \
      static_cast<decltype(a6)&&>(a6), static_cast<decltype(a7)&&>(a7), \
      static_cast<decltype(a8)&&>(a8), static_cast<decltype(a9)&&>(a9)

template <typename T>
inline constexpr bool kIsPlaceholder =
    OneOf<std::remove_cvref_t<T>, NoSuchParameter, Anything>;

template <typename T>
void EncodeArgument(Encoder& encoder, T&& argument) {
  if constexpr (std::is_same_v<std::remove_cvref_t<T>, std::string_view>) {
    encoder.WriteBytes(argument.data(), argument.size());
  } else if constexpr (!kIsPlaceholder<T>) {
    encoder.set_owns_value(!std::is_lvalue_reference_v<T>);
    Encode(encoder, argument);
  }
}

// A ValueWriter that encodes `arguments` as a list. It refers to them, and does
// not copy them.
template <typename... Arguments>
auto WriterOf(Arguments&&... arguments) {
  return [&](Encoder& encoder) {
    encoder.BeginList((size_t{!kIsPlaceholder<Arguments>} + ... + 0));
    (EncodeArgument(encoder, std::forward<Arguments>(arguments)), ...);
    encoder.EndList();
  };
}

// A thunk's `Ending` says what it does with the function's result. This one
// sends the result to the parent.
struct SendResult {
  template <typename Run>
  static absl::Status Finish(Invocation& invocation, Run run) {
    using Returned = std::remove_cvref_t<decltype(run())>;
    if constexpr (std::is_void_v<Returned>) {
      run();
      return absl::OkStatus();
    } else if constexpr (std::is_same_v<Returned, absl::Status>) {
      return run();
    } else {
      const Returned result = run();
      if constexpr (std::is_same_v<Returned, ValueOf<Returned>>) {
        return Write(invocation, result);
      } else {
        return result.ok() ? Write(invocation, *result) : result.status();
      }
    }
  }
  template <typename T>
  static absl::Status Write(Invocation& invocation, const T& value) {
    return invocation.WriteResult(
        [&](Encoder& encoder) { Encode(encoder, value); });
  }
};

// The `Ending` of a setup or preload function: its result stays in the child.
struct KeepResultAsState {
  template <typename Run>
  static absl::Status Finish(Invocation& invocation, Run run) {
    using Returned = std::remove_cvref_t<decltype(run())>;
    if constexpr (std::is_void_v<ValueOf<Returned>>) {
      return SendResult::Finish(invocation, run);
    } else {
      // `new`, so that the state need not be movable.
      const std::shared_ptr<Returned> result(new Returned(run()));
      if constexpr (std::is_same_v<Returned, ValueOf<Returned>>) {
        invocation.state() = result;
      } else {
        if (!result->ok()) return result->status();
        invocation.state() = std::shared_ptr<void>(result, &**result);
      }
      return absl::OkStatus();
    }
  }
};

template <typename Ending, typename... Parameters, typename Callee>
absl::Status DecodeAndRun(Invocation& invocation, Callee&& callee) {
  static_assert(
      ((!std::is_lvalue_reference_v<Parameters> ||
        std::is_const_v<std::remove_reference_t<Parameters>>) &&
       ...),
      "A write through a reference parameter would not reach the caller. "
      "Return the value, or pass a shared tensor");
  std::optional<std::tuple<Stored<Parameters>...>> arguments;
  absl::Status status = invocation.ReadArguments(
      [&](Decoder& decoder) { DecodeInto(decoder, arguments); });
  if (!status.ok() || !arguments) return status;
  // Copies a result that is a reference, and perhaps to an argument.
  const auto run = [&] { return std::apply(callee, *std::move(arguments)); };
  return Ending::Finish(invocation, run);
}

template <typename Ending, typename Pointer, typename State = void>
struct FunctionThunk;

template <typename Ending, typename R, typename... P>
struct FunctionThunk<Ending, R (*)(P...), void> {
  static absl::Status Run(uintptr_t function, Invocation& invocation) {
    return DecodeAndRun<Ending, P...>(invocation,
                                      reinterpret_cast<R (*)(P...)>(function));
  }
};

template <typename Ending, typename R, typename First, typename... P,
          typename State>
  requires(!std::is_void_v<State>)
struct FunctionThunk<Ending, R (*)(First, P...), State> {
  static absl::Status Run(uintptr_t function, Invocation& invocation) {
    return DecodeAndRun<Ending, P...>(
        invocation, [&](auto&&... arguments) -> R {
          return reinterpret_cast<R (*)(First, P...)>(function)(
              *static_cast<State*>(invocation.state().get()),
              std::forward<decltype(arguments)>(arguments)...);
        });
  }
};

// Checks that `function` can run in another process, and erases its type. If
// State is not void, the function takes the worker's state before its
// arguments.
template <typename Ending = SendResult, typename State = void,
          typename Function>
Call MakeCall(const Function& function, ValueWriter write_arguments) {
  using Sig = SignatureOf<Function>;
  using Pointer = typename Sig::Pointer;
  static_assert(Sig::kKnown,
                "Pass a free function, or a lambda that names its parameter "
                "types (no `auto`). Wrap a member function in one");
  static_assert(!Sig::kKnown || std::is_convertible_v<Function, Pointer>,
                "A lambda's captures cannot reach another process. Pass them "
                "as arguments, or use tine::LaunchClosure under fork");
  static_assert(Sig::kArity <= kMaxArguments + (std::is_void_v<State> ? 0 : 1),
                "Over ten arguments: group some in a struct with kTineFields");
  if constexpr (Sig::kKnown && std::is_convertible_v<Function, Pointer>) {
    const Pointer pointer = function;
    return {&FunctionThunk<Ending, Pointer, State>::Run,
            reinterpret_cast<uintptr_t>(pointer), write_arguments};
  } else {
    return {nullptr, 0, write_arguments};
  }
}

template <typename Closure,
          typename Pointer = typename SignatureOf<Closure>::Pointer>
struct ClosureThunk;

template <typename Closure, typename R, typename... P>
struct ClosureThunk<Closure, R (*)(P...)> {
  static absl::Status Run(uintptr_t closure, Invocation& invocation) {
    return DecodeAndRun<SendResult, P...>(invocation,
                                          *reinterpret_cast<Closure*>(closure));
  }
};

}  // namespace tine::internal

// These two are public, and every header that launches has them.
namespace tine {

// The T of the Process<T> or Future<T> for a function: what it returns, without
// the StatusOr, or void for a Status.
using internal::ResultOf;
// What Join and Get give for a T: a StatusOr<T>, or a Status for void.
using internal::Outcome;

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CALL_H_
