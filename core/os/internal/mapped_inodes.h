// Tells which file is mapped at an address, even once that file has been
// renamed, replaced or deleted.

#ifndef TINE_CORE_OS_INTERNAL_MAPPED_INODES_H_
#define TINE_CORE_OS_INTERNAL_MAPPED_INODES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace tine::internal {

// For each of this process's `addresses`, the inode of the file that is mapped
// there, or 0 if none is.
absl::StatusOr<std::vector<uint64_t>> MappedInodes(
    std::span<const uintptr_t> addresses);

// The same from the text of /proc/self/maps, which is slow to produce. It is
// what MappedInodes does before Linux 6.11.
absl::StatusOr<std::vector<uint64_t>> MappedInodesFromText(
    std::span<const uintptr_t> addresses);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_MAPPED_INODES_H_
