// The executable and the shared libraries that are loaded in this process.

#ifndef TINE_CORE_OS_INTERNAL_MODULES_H_
#define TINE_CORE_OS_INTERNAL_MODULES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace tine::internal {

struct Module {
  std::string path;  // Empty for the executable.
  std::string build_id;
  uintptr_t base = 0;
  // The span of its segments.
  uintptr_t begin = 0;
  uintptr_t end = 0;
  // If not, `build_id` is a stand-in that another library may share.
  bool has_build_id = false;

  bool Holds(uintptr_t address) const {
    return address >= begin && address < end;
  }
};

const Module& Executable();
std::optional<Module> FindModule(absl::FunctionRef<bool(const Module&)> wanted);

// Calls `use` with `symbol` from each loaded library whose file name contains
// `name_part`, even those loaded RTLD_LOCAL. Loads nothing.
void ForEachLoadedSymbol(std::string_view name_part, const char* symbol,
                         absl::FunctionRef<void(void*)> use);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_MODULES_H_
