// fcntl locks on bytes of a file. The kernel drops one when its holder dies, so
// a lock can tell other processes that the holder lives.

#ifndef TINE_CORE_OS_INTERNAL_BYTE_LOCK_H_
#define TINE_CORE_OS_INTERNAL_BYTE_LOCK_H_

#include <fcntl.h>
#include <sys/types.h>

#include <cstdint>

#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// `type` is F_RDLCK, F_WRLCK or F_UNLCK.
inline struct flock ByteRange(int type, off_t first, off_t count = 1) {
  struct flock range{};
  range.l_type = static_cast<int16_t>(type);
  range.l_whence = SEEK_SET;
  range.l_start = first;
  range.l_len = count;
  return range;
}

// Sets a lock that belongs to the open file description of `opening`, without
// waiting. On failure it sets errno.
inline bool SetByteLock(const Descriptor& opening, int type, off_t byte) {
  struct flock range = ByteRange(type, byte);
  return fcntl(opening.get(), F_OFD_SETLK, &range) == 0;
}

// Whether no description has a lock on the byte, not even that of `opening`,
// which F_OFD_GETLK would pass over. An error counts as a lock.
inline bool IsByteUnlocked(const Descriptor& opening, off_t byte) {
  struct flock range = ByteRange(F_WRLCK, byte);
  return fcntl(opening.get(), F_GETLK, &range) == 0 && range.l_type == F_UNLCK;
}

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_BYTE_LOCK_H_
