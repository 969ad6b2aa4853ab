#include "tine/launcher/process/internal/child/exit_handlers.h"

#include <cxxabi.h>

#include <cstdlib>

#include "tine/launcher/process/internal/child/parent_link.h"

namespace tine::internal {
namespace {

constinit int code_of_return = 0;

}  // namespace

// exit() meets the second handler first, which learns its code. __cxa_finalize
// passes over the handlers of on_exit, and meets the first.
bool FenceOffExitHandlers() {
  return std::atexit([] { ExitChild(code_of_return); }) == 0 &&
         on_exit([](int code, void*) { ExitChild(code); }, nullptr) == 0;
}

void RunOwnExitHandlersAndExit(int code) {
  code_of_return = code;
  abi::__cxa_finalize(nullptr);
  ExitChild(code);
}

}  // namespace tine::internal
