// Counts the large copies and the new shared memory of a program that links
// this. The linker sends it the calls of all statically linked code, as tine
// is.

#ifndef TINE_TESTS_SUPPORT_COPY_COUNTER_H_
#define TINE_TESTS_SUPPORT_COPY_COUNTER_H_

#include <cstdint>

namespace tine::test {

// The bytes of this process's calls of memcpy and memmove, of 64 KiB or more
// each.
int64_t CopiedBytes();

// The bytes for which this process has had fallocate reserve pages.
int64_t ReservedBytes();

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_COPY_COUNTER_H_
