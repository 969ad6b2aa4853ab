// Naming a function so that another process, whose modules lie at other
// addresses, finds it: by its module's path and build id, and an offset.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CODE_ADDRESS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CODE_ADDRESS_H_

#include <cstdint>

#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// How many values of the enclosing list one address takes.
inline constexpr size_t kValuesPerAddress = 2;

// `same_address_space` is for a child that is about to be forked. Any address
// is then valid in the child, even one of data.
void WriteCodeAddress(Encoder& encoder, uintptr_t address,
                      bool same_address_space);

// Gives the address in this process, loading the function's library if need be.
uintptr_t ReadCodeAddress(Decoder& decoder);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_CODE_ADDRESS_H_
