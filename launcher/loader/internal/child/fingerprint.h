#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CHILD_FINGERPRINT_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CHILD_FINGERPRINT_H_

#include <cstdint>

#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// A quick summary of a value, to notice a stream that does not repeat itself.
// It looks at only some bytes of a long string or a tensor, and ignores order,
// which in a hash map differs from process to process.
uint64_t Fingerprint(ValueWriter write);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CHILD_FINGERPRINT_H_
