// The shape of the functions that pools and jobs run on batches.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_ONE_INPUT_FUNCTION_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_ONE_INPUT_FUNCTION_H_

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal {

// Calls a user's function of one argument, after the worker's state unless
// `State`, which is what the setup function returns, is void.
template <typename State, typename Function>
struct OneInputFunction {
  using Sig = SignatureOf<Function>;
  using Pointer = typename Sig::Pointer;
  static_assert(Sig::kKnown && std::is_convertible_v<Function, Pointer>,
                "Pass a free function, or a lambda with no captures and no "
                "`auto` parameters");
  static_assert(Sig::kArity == (std::is_void_v<State> ? 1 : 2),
                "A batch function takes the worker's state, which the setup "
                "function returns, if it needs that, and then the batch");
  using Input = std::remove_cvref_t<
      std::tuple_element_t<Sig::kArity - 1, typename Sig::ParameterList>>;

  static uintptr_t AddressOf(Pointer function) {
    return reinterpret_cast<uintptr_t>(function);
  }

  static typename Sig::Returned Run(uintptr_t address, Invocation& invocation,
                                    Input&& input) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto function = reinterpret_cast<Pointer>(address);
    if constexpr (std::is_void_v<State>) {
      return function(std::move(input));
    } else {
      return function(*static_cast<State*>(invocation.state().get()),
                      std::move(input));
    }
  }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_ONE_INPUT_FUNCTION_H_
