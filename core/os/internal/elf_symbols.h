// Finds the function at an address in an ELF file. Abseil's symbolizer would
// add five shared libraries to every launch.

#ifndef TINE_CORE_OS_INTERNAL_ELF_SYMBOLS_H_
#define TINE_CORE_OS_INTERNAL_ELF_SYMBOLS_H_

#include <cstdint>
#include <string_view>

namespace tine::internal {

// The mangled name, within `file`, of the function that holds `address`, which
// counts from the module's base. It is empty if there is none, or if the file
// is not a sound ELF file of this machine's kind. Async-signal-safe.
std::string_view FindFunctionName(std::string_view file, uint64_t address);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_ELF_SYMBOLS_H_
