// Describes the executable and the shared libraries ("modules") that are loaded
// in this process.

#ifndef TINE_CORE_OS_INTERNAL_MODULES_H_
#define TINE_CORE_OS_INTERNAL_MODULES_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace tine::internal {

struct Module {
  std::string path;  // Empty for the executable.
  // Text that is the same in two processes only if they run the same code: the
  // linker's build id, or if there is none, the layout and the file's inode.
  std::string build;
  uintptr_t base = 0;  // What the loader added to the module's addresses.
  // The range of addresses that the module's segments span.
  uintptr_t begin = 0;
  uintptr_t end = 0;

  bool Holds(uintptr_t address) const {
    return address >= begin && address < end;
  }
};

// The program's own module. Its `build` may be empty.
const Module& Executable();

// All modules, in the order in which they were loaded. The list is made again
// only after one has been loaded or unloaded.
using Modules = std::shared_ptr<const std::vector<Module>>;
absl::StatusOr<Modules> LoadedModules();
// How many of the first of those were loaded before main began.
size_t ModuleCountAtStart();

// Calls `use` with the address of `symbol` in each loaded library whose file
// name contains `name_part`, even one loaded with RTLD_LOCAL. Loads nothing.
void ForEachLoadedSymbol(std::string_view name_part, const char* symbol,
                         absl::FunctionRef<void(void*)> use);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_MODULES_H_
