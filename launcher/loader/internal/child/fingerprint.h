// A quick hash of a sample, to notice a stream that does not repeat itself when
// it is opened again.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CHILD_FINGERPRINT_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CHILD_FINGERPRINT_H_

#include <cstdint>

#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// Hashes the value that `write` encodes. It reads only some bytes of a long
// string or a tensor, and ignores order, which in a hash map differs from
// process to process.
uint64_t Fingerprint(ValueWriter write);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CHILD_FINGERPRINT_H_
