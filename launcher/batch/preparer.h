// A first stage for RunBatchJob or RunTableJob, such as decoding or tokenizing,
// in workers of its own. BatchOptions::preparing_pool says how many.
//
//   tine::RunBatchJob(context, options, tine::PrepareWith(&Decode), &Predict,
//                     &Load, path);

#ifndef TINE_LAUNCHER_BATCH_PREPARER_H_
#define TINE_LAUNCHER_BATCH_PREPARER_H_

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {

// What PrepareWith gives. Its members are not for you.
template <typename Function, typename State>
struct Preparer {
  internal::Call SetupCall() const {
    return {setup_thunk, setup_function, write_arguments};
  }

  Function function;
  internal::Thunk setup_thunk;
  uintptr_t setup_function;
  absl::AnyInvocable<void(internal::Encoder&) const> write_arguments;
};

namespace internal {

template <typename T>
inline constexpr bool kIsPreparer = false;
template <typename Function, typename State>
inline constexpr bool kIsPreparer<Preparer<Function, State>> = true;

// Like WriterOf, but it keeps the arguments.
template <typename... Arguments>
auto OwningWriterOf(Arguments&&... arguments) {
  return [kept = std::tuple<Stored<Arguments>...>(
              std::forward<Arguments>(arguments)...)](Encoder& encoder) {
    std::apply([&](const auto&... each) { WriterOf(each...)(encoder); }, kept);
  };
}

}  // namespace internal

// PrepareWith(prepare, setup, arguments...) runs `setup(arguments...)` once in
// each preparing worker, and `prepare` takes what that returned first. The
// result owns the arguments.
template <typename Function, typename Setup>
Preparer<Function, ResultOf<Setup>> PrepareWith(Function prepare, Setup setup,
                                                TINE_ARGUMENTS(Setup, 0)) {
  auto arguments = internal::OwningWriterOf(TINE_FORWARDED_ARGUMENTS);
  const internal::Call call =
      internal::MakeCall<internal::KeepResultAsState>(setup, arguments);
  return {prepare, call.thunk, call.function, std::move(arguments)};
}

// The same with no setup.
template <typename Function>
Preparer<Function, void> PrepareWith(Function prepare) {
  return PrepareWith(prepare, [] {});
}

}  // namespace tine

#endif  // TINE_LAUNCHER_BATCH_PREPARER_H_
