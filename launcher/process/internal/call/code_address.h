// Naming a function so that another process, whose modules lie at other
// addresses, finds it: by its module's path and build id, and an offset.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CODE_ADDRESS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CODE_ADDRESS_H_

#include <cstdint>

#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// Each address takes this many values in a list.
inline constexpr size_t kValuesPerAddress = 2;

// With `same_address_space`, for a child about to be forked, any address will
// do, even one of data.
void WriteCodeAddress(Encoder& encoder, uintptr_t address,
                      bool same_address_space);

// Loads the module if this process has not.
uintptr_t ReadCodeAddress(Decoder& decoder);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CODE_ADDRESS_H_
