// Describes the executable and the shared libraries ("modules") that are loaded
// in this process.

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
  uintptr_t base = 0;  // What the loader added to the module's addresses.
  // The range of addresses that the module's segments span.
  uintptr_t begin = 0;
  uintptr_t end = 0;
  // Whether the linker gave the module a build id. If it did not, `build_id` is
  // a digest of the module's layout, which another library may share.
  bool has_build_id = false;

  bool Holds(uintptr_t address) const {
    return address >= begin && address < end;
  }
};

// The program's own module.
const Module& Executable();
// The first loaded module that `wanted` accepts. `wanted` runs under ForkGuard.
std::optional<Module> FindModule(absl::FunctionRef<bool(const Module&)> wanted);

// Calls `use` with the address of `symbol` in each loaded library whose file
// name contains `name_part`, even one loaded with RTLD_LOCAL. Loads nothing.
void ForEachLoadedSymbol(std::string_view name_part, const char* symbol,
                         absl::FunctionRef<void(void*)> use);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_MODULES_H_
