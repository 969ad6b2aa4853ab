// How much shared memory the calling process keeps alive.

#ifndef TINE_TESTS_CORE_MEMORY_MEMORY_FILES_H_
#define TINE_TESTS_CORE_MEMORY_MEMORY_FILES_H_

#include <cstdint>

namespace tine::test {

// The pages of tine's memory files that it has a descriptor of, in bytes.
// Channels' rings are left out.
int64_t MemoryFileBytes();

// The size of its mappings of recycled buffers, its own and others'.
int64_t MappedBufferBytes();

}  // namespace tine::test

#endif  // TINE_TESTS_CORE_MEMORY_MEMORY_FILES_H_
